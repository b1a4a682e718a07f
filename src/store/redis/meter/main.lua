-- Runs a batch of charges and updates in order, on Redis's clock. memory-meter.ts must behave the same.
-- KEYS: those that the operations name by index, the ledger of each day that the batch names, the roster, the marks, the journal.
-- ARGV: the batch (see batch.ts), deadline, journal slot, batch number, whether the ledger is paused, the sender's epoch
-- (0 for any), the latest revision that it has seen, that of a journal entry which it no longer needs, and that up to
-- which it has copied the journal. roster.lua explains epochs and revisions.
--
-- script.ts puts each included file in its place. A run makes its functions anew, so it skips the parts that it can.
-- Numbers are written with %d throughout: Lua's own conversion and cjson keep only 14 digits. They are read with `+ 0`,
-- which takes half the time of tonumber.
local PLACE_MS, BUCKETS, DAY_MS, HOUR_MS = 10000, 240, 86400000, 3600000
local JOURNAL_ENTRIES = 1000
local call, unpack, KEYS, ARGV = redis.call, unpack, KEYS, ARGV
local format, match, find, sub, concat = string.format, string.match, string.find, string.sub, table.concat

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Past the deadline the sender may have given up, and have decided these calls without Redis.
if now > ARGV[2] + 0 then return now end

local roster, journal = KEYS[#KEYS - 2], KEYS[#KEYS]
local epoch, revision, marking, due, hasGroups = unpack(call('HMGET', roster, 'epoch', 'revision', 'marking', 'due', 'groups'))
revision = (revision or 0) + 0
if ARGV[6] ~= '0' and (ARGV[6] ~= epoch or revision < ARGV[7] + 0 or now > due + 0) then return false end
local markingFor = (marking or 0) - now
-- A batch that only looks writes nothing.
local changed = false

local shapes, dayNumbers, lastBuckets, rows, parts, operations = unpack(cjson.decode(ARGV[1]))
local nowText = format('%d', now)

-- For the numbers that many operations of a batch share.
local intTexts = { '1', '2', '3', '4', '5', '6', '7', '8' }
local function int(number)
  local text = intTexts[number]
  if text then return text end
  text = format('%d', number)
  intTexts[number] = text
  return text
end

-- An empty list with room for so many. One that grows is copied each time that it doubles.
local NOTHING = {}
local function sized(length) return { unpack(NOTHING, 1, length < 4096 and length or 4096) } end

-- Defined only while `markingFor` is positive.
local marks, mark, markUsage

--include periods
--include windows
--include rows
-- The sender has the wrong day only if this clock has just been set back.
if not today then return now end

if markingFor > 0 then
  --include marks
end

-- An operation is a plain charge, or a list of the name of one of these and its arguments. It may return JSON.
local ops, running, hold, streakOf = {}
--include charge
if parts.guards then
  --include guards
end
if parts.labels then
  --include labels
end
if parts.reservations then
  --include reservations
end
if parts.counts then
  --include counts
end
if parts.migration then
  --include migration
end

local results, at, position, length = {}, 1, 0, #operations
while at <= length do
  local operation, result = operations[at], nil
  local counters = shapes[operation]
  if counters then
    result, at = charge(operations, at), at + 3 + #counters
  else
    result, at = ops[operation[1]](unpack(operation, 2)), at + 1
  end
  if result then results[#results + 1] = '"' .. int(position) .. '":' .. result end
  position = position + 1
end

local counts = sized(#lastBuckets)
for index = 1, #lastBuckets do
  local usage = usages[index]
  counts[index] = usage and saveUsage(usage) or usage == false and '0,0,0,0,0' or 'null'
end
local totals, returned = saveRows()

-- The counts above include what these batches did. See journal.ts.
local earlier = revision > ARGV[9] + 0 and call('ZRANGEBYSCORE', journal, '(' .. ARGV[9], '+inf')
revision = format('%d', changed and epoch and revision + 1 or revision)
-- Other releases read this as JSON, and the slot and revision by their position.
local entry = '{"slot":"' .. ARGV[3] .. '","revision":' .. revision .. ',"batch":' .. ARGV[4] .. ',"epoch":' .. (epoch or '0')
  .. (changed and ',"changed":true,"at":' or ',"changed":false,"at":') .. nowText .. ',"results":{' .. concat(results, ',')
  .. '},"returned":[' .. returned .. '],"counts":[' .. concat(counts, ',') .. '],"rows":[' .. totals .. ']}'
if changed then
  if epoch then call('HSET', roster, 'revision', revision) end
  call('ZADD', journal, epoch and revision or nowText, entry)
  if call('ZREMRANGEBYSCORE', journal, ARGV[8], ARGV[8]) == 0 then call('ZREMRANGEBYRANK', journal, 0, -JOURNAL_ENTRIES - 1) end
  call('PEXPIRE', journal, '86400000')
end
return earlier and { entry, earlier } or entry
