-- The rare changes, which are not at the end of the queue, work on a list of all buckets, each { ends, amount }.
local lists = {}

function lists.read(key)
  local range, buckets = call('HMGET', key, 'head', 'tail'), {}
  for number = tonumber(range[1]) or 1, tonumber(range[2]) or 0 do
    local ends, amount = parseBucket(call('HGET', key, int(number)))
    buckets[#buckets + 1] = { ends, amount }
  end
  return buckets
end

function lists.sum(buckets, after)
  local sum = 0
  for _, bucket in ipairs(buckets) do sum = sum + (bucket[1] > after and bucket[2] or 0) end
  return sum
end

function lists.json(buckets)
  local texts = {}
  for at, bucket in ipairs(buckets) do texts[at] = format('[%d,%d]', bucket[1], bucket[2]) end
  return '[' .. concat(texts, ',') .. ']'
end

function lists.insert(buckets, window, ends, amount)
  local start, at = bucketStart(window, ends), #buckets
  while at > 0 and bucketStart(window, buckets[at][1]) > start do at = at - 1 end
  local before = buckets[at]
  if before and bucketStart(window, before[1]) == start then
    buckets[at] = { math.max(before[1], ends), before[2] + amount }
  else
    table.insert(buckets, at + 1, { ends, amount })
  end
end

function lists.write(index, period, buckets)
  local key = KEYS[index]
  local range = call('HMGET', key, 'head', 'tail')
  call('HSET', key, 'used', int(lists.sum(buckets, 0)), 'head', '1', 'tail', int(#buckets), 'since', '0')
  for number = tonumber(range[1]) or 1, tonumber(range[2]) or 0 do call('HDEL', key, int(number)) end
  for number, bucket in ipairs(buckets) do call('HSET', key, int(number), format('%d %d', bucket[1], bucket[2])) end
  setLifetime(key, period, #buckets > 0 and buckets[#buckets][1] or now)
  usages[index], changed = nil, true
end

-- As UsageWindow's followClock. Returns whether it changed anything.
function lists.followClock(index, period, lastEnds, aside)
  local asideEnds, asideAmount = parseBucket(aside)
  local revived = asideEnds > now and asideEnds <= period.ends
  local horizon = endOf(period.window, period.ends)
  if not revived and lastEnds <= horizon then return false end
  local buckets = lists.read(KEYS[index])
  local ahead = lists.sum(buckets, horizon)
  while #buckets > 0 and buckets[#buckets][1] > horizon do table.remove(buckets) end
  if revived then lists.insert(buckets, period.window, asideEnds, asideAmount) end
  if lastEnds > horizon then lists.insert(buckets, period.window, period.ends, ahead) end
  lists.write(index, period, buckets)
  call('HSET', KEYS[index], 'aside', lastEnds > horizon and format('%d %d', lastEnds, ahead) or NOTHING_ASIDE)
  return true
end

return lists
