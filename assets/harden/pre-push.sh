kitty_refs=$(cat)
printf '%s\n' "$kitty_refs" | while read -r _ new ref old; do
  # All zeroes means that the ref is being made or deleted.
  case "$old" in *[!0]*) ;; *) continue ;; esac
  case "$new" in *[!0]*) ;; *) continue ;; esac
  git merge-base --is-ancestor "$old" "$new" 2>/dev/null && continue
  echo "kitty: this push would overwrite commits on $ref. If you mean it, add --no-verify." >&2
  exit 1
done || exit 1
# The rest of this hook gets the same input.
[ -z "$kitty_refs" ] || exec <<KITTY_REFS
$kitty_refs
KITTY_REFS
