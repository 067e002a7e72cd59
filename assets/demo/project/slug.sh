#!/usr/bin/env bash
# Turns a title into the last part of a URL.

slug() {
  local text="$1"
  text=$(printf '%s' "$text" | tr 'A-Z' 'a-z')
  text=$(printf '%s' "$text" | tr ' ' '-')
  printf '%s\n' "$text"
}
