-- KEYS[1]: a record or lease. ARGV: the operation, a lifetime in ms (0 for none), then the operation's own.
local key, op, ttl = KEYS[1], ARGV[1], ARGV[2]

local function renew()
  if ttl == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ttl) end
end

-- The empty field keeps a record that has no others in existence. It holds the tag of the last write, if that had one.
-- Earlier releases empty it with each write, so a revision also shows their changes.
local function revision()
  local tag = redis.call('HGET', key, '')
  return tag and tag ~= '' and tag .. ' ' .. redis.call('HLEN', key) or ''
end

if op == 'write' or op == 'update' then
  -- The tag or '', the number of fields to remove, those, and then each name and value to set.
  if op == 'update' and redis.call('EXISTS', key) == 0 then return {} end
  local tag = ARGV[3]
  local before = tag ~= '' and revision()
  redis.call('HSET', key, '', tag)
  local removals = 4 + tonumber(ARGV[4])
  for index = 5, removals do redis.call('HDEL', key, ARGV[index]) end
  for index = removals + 1, #ARGV, 2 do redis.call('HSET', key, ARGV[index], ARGV[index + 1]) end
  renew()
  if op == 'update' then return redis.call('HGETALL', key) end
  return before and { before, revision() } or {}
elseif op == 'reread' then
  local now = revision()
  return { now, (now == '' or now ~= ARGV[3]) and redis.call('HGETALL', key) or nil }
elseif op == 'read' or op == 'take' then
  local fields = redis.call('HGETALL', key)
  if op == 'take' then redis.call('DEL', key) end
  return fields
elseif op == 'lease' then
  local holder = redis.call('GET', key) or ARGV[3]
  if holder == ARGV[3] then
    redis.call('SET', key, holder)
    renew()
  end
  return holder
elseif op == 'release' and redis.call('GET', key) == ARGV[3] then
  redis.call('DEL', key)
end
