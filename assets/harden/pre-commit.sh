{kitty} policy scan || exit 1
