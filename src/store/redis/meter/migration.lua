-- Moves keys into the hash of those that are on their way to their callers' groups. See cluster/migration.ts.
function ops.take(moving, indexes)
  for _, index in ipairs(indexes) do
    local key = KEYS[index]
    local kind, name = call('TYPE', key).ok, match(key, '}:(.*)')
    if kind ~= 'none' then
      local content = kind == 'hash' and call('HGETALL', key) or kind == 'string' and { call('GET', key) }
        or call('ZRANGEBYSCORE', key, '(' .. nowText, '+inf')
      local id = redis.sha1hex(name .. ' ' .. concat(content, ' '))
      call('HSET', KEYS[moving], id, cjson.encode({ v = 1, key = name, content = content, lifetime = call('PTTL', key) }))
      if match(name, '^calls:') or match(name, '^spend:') then
        if markUsage then markUsage(key) end
        usages[index] = false
      end
      call('DEL', key)
      changed = true
    end
  end
end

-- Adds such a key to what the group has, unless that has been done.
function ops.adopt(adopted, index, id, kind, window, first, second)
  local key = KEYS[index]
  if call('SADD', KEYS[adopted], id) == 0 then return end
  call('PEXPIRE', KEYS[adopted], int(35 * DAY_MS))
  changed = true
  if kind == 'labels' then return ops.label(index, first, second) end
  if kind == 'usage' then
    if usages[index] then saveUsage(usages[index]) end
    ops.count(index, window, first)
    for at = 1, #second, 2 do call('HSETNX', key, second[at], second[at + 1]) end
    return
  end
  if kind == 'places' then
    for _, place in ipairs(first) do hold(key, place) end
    return
  end
  local count, ends, digest = match(first, '(%d+) (%d+) (.*)')
  local ownCount, ownEnds, ownDigest = streakOf(key)
  if digest == ownDigest then count, ends = count + ownCount, math.max(ends, ownEnds) end
  if tonumber(ends) > now and tonumber(ends) >= (ownEnds or 0) then
    call('SET', key, format('%d %d %s', count, ends, digest), 'PX', int(ends - now))
  end
end
