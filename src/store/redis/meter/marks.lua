-- For a while after an epoch begins, a count's mark holds what Redis had of it then, or what was last restored.
marks = KEYS[#KEYS - 1]

function mark(name, value)
  call('HSET', marks, name, value)
  call('PEXPIRE', marks, int(markingFor))
end

function markUsage(key)
  if call('HEXISTS', marks, key) == 1 then return end
  local lists = bucketLists()
  mark(key, '[0,' .. lists.json(lists.read(key)) .. ']')
end
