#compdef bulkhead
# The program itself says what may come next.
local -a choices
choices=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if [[ ${choices[1]} == :files ]]; then
  compset -P '--*='
  _files
else
  compadd -a choices
fi
