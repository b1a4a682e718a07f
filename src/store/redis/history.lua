-- A list of the latest lines, oldest first. A hash of how many were ever `added`, the `bytes` of all lines, the
-- `olderBytes`, and the last `busy` caller. A hash of the bytes that each caller holds. A sorted set of the older lines
-- that were passed over for a busy caller's, as "<number> <line>", by number.
local list, totals, callers, older = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local stored = redis.call('HMGET', totals, 'added', 'bytes', 'olderBytes', 'busy')
local length = redis.call('LLEN', list)
local added, bytes, olderBytes = tonumber(stored[1]), tonumber(stored[2]), tonumber(stored[3]) or 0

local function integer(number) return string.format('%d', number) end
local function lineOf(member) return string.sub(member, string.find(member, ' ', 1, true) + 1) end

-- ARGV: 'read', from, before, the most lines. Gives the end, and the lines with the number of the first, or else the
-- older ones as they are stored, newest first. A table for each line would double the cost.
if ARGV[1] == 'read' then
  added = added or length
  local oldest = added - length
  local stop = math.min(tonumber(ARGV[3]), added)
  local first = math.max(tonumber(ARGV[2]), stop - tonumber(ARGV[4]), oldest)
  if first < stop then return { stop, redis.call('LRANGE', list, first - oldest, stop - 1 - oldest), first } end
  return { stop, redis.call('ZREVRANGEBYSCORE', older, '(' .. integer(stop), ARGV[2], 'LIMIT', 0, ARGV[4]) }
end

-- ARGV: 'append', the most lines, the most bytes, the most bytes to grow by, a lifetime in ms, and the lines.
local FIRST_LINE = 6
-- A bound that was lowered is reached over several appends, so that none keeps Redis busy for long.
local MOST_STEPS = 2000

-- With no lines it only makes room. A full Redis refuses a script whose first write may take memory, but no later write.
if #ARGV < FIRST_LINE and redis.call('PEXPIRE', totals, ARGV[5]) == 0 then return end

-- Redis may have evicted one key without the others.
local olderLength = redis.call('ZCARD', older)
if not added or length == 0 or redis.call('EXISTS', callers) == 0 or (olderLength == 0 and olderBytes > 0) then
  redis.call('UNLINK', list, callers, older)
  added, bytes, olderBytes, olderLength, length = added or 0, 0, 0, 0, 0
end
local mostLines, mostBytes = tonumber(ARGV[2]), math.min(tonumber(ARGV[3]), bytes + tonumber(ARGV[4]))

local function callerOf(line)
  local _, start = string.find(line, '"caller":"', 1, true)
  local stop = start and string.find(line, '","', start + 1, true)
  return stop and string.sub(line, start + 1, stop - 1) or ''
end
local busy = stored[4] or ''
local changes = { [busy] = 0 }
local function count(caller, size)
  bytes, changes[caller] = bytes + size, (changes[caller] or 0) + size
end
-- One command for all callers, since one for each would double the cost of a line.
local function holdings()
  local names, held = {}, {}
  for caller in pairs(changes) do names[#names + 1] = caller end
  for at, before in ipairs(redis.call('HMGET', callers, unpack(names))) do
    held[names[at]] = (tonumber(before) or 0) + changes[names[at]]
  end
  return held
end

if #ARGV >= FIRST_LINE then length = redis.call('RPUSH', list, unpack(ARGV, FIRST_LINE)) end
added = added + #ARGV - FIRST_LINE + 1
for index = FIRST_LINE, #ARGV do count(callerOf(ARGV[index]), #ARGV[index]) end

local held = holdings()
for caller, size in pairs(held) do
  if size > held[busy] then busy = caller end
end
local busyBefore = held[busy] - changes[busy]
local taken, chunk, chunkStart = 0, {}, 0
for _ = 1, MOST_STEPS do
  local left = length - taken
  if left == 0 or (left + olderLength <= mostLines and bytes <= mostBytes) then break end
  local isOneBusy = left > 1 and olderBytes * 2 < bytes and (busyBefore + changes[busy]) * 2 > bytes
  if olderLength > 0 and not isOneBusy then
    local line = lineOf(redis.call('ZPOPMIN', older)[1])
    olderLength, olderBytes = olderLength - 1, olderBytes - #line
    count(callerOf(line), -#line)
  else
    if taken == chunkStart + #chunk then chunkStart, chunk = taken, redis.call('LRANGE', list, taken, taken + 49) end
    local line, number = chunk[taken - chunkStart + 1], integer(added - left)
    local caller = callerOf(line)
    taken = taken + 1
    if isOneBusy and caller ~= busy then
      redis.call('ZADD', older, number, number .. ' ' .. line)
      olderLength, olderBytes = olderLength + 1, olderBytes + #line
    else
      count(caller, -#line)
    end
  end
end
if taken > 0 then redis.call('LTRIM', list, taken, -1) end
local kept, gone = {}, {}
for caller, size in pairs(holdings()) do
  if size > 0 then kept[#kept + 1], kept[#kept + 2] = caller, integer(size) else gone[#gone + 1] = caller end
end
if #kept > 0 then redis.call('HSET', callers, unpack(kept)) end
if #gone > 0 then redis.call('HDEL', callers, unpack(gone)) end
redis.call('HSET', totals, 'v', 1, 'added', integer(added), 'bytes', integer(bytes), 'olderBytes', integer(olderBytes), 'busy', busy)
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[5]) end
