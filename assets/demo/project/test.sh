#!/usr/bin/env bash
source ./slug.sh
failed=0

expect() {
  local got
  got=$(slug "$1")
  if [[ $got == "$2" ]]; then
    echo "ok    $1"
  else
    echo "FAIL  $1: wanted $2, got $got"
    failed=1
  fi
}

expect 'Hello World' 'hello-world'
expect 'Undo, anything!' 'undo-anything'
expect '  Two  spaces ' 'two-spaces'
exit $failed
