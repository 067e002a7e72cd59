kitty_input=$(cat)
kitty_answer=$(printf '%s\n' "$kitty_input" | {kitty} policy hook cline)
case "$kitty_answer" in *'"cancel":true'*) printf '%s\n' "$kitty_answer"; exit 0 ;; esac
# The rest of this hook gets the same input.
exec <<KITTY_INPUT
$kitty_input
KITTY_INPUT
