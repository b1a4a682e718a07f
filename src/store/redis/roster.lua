-- Notes that a replica is alive, and begins an epoch if Redis may have lost or missed counts.
--
-- Each batch that changes a count takes the next `revision`. An `epoch` begins with a leap in the revision, and is named
-- by it. So a count that a replica saw at a revision after `kept`, and before the epoch, is one that Redis has lost.
-- Until `gate`, replicas charge nothing unless all of them have written back what they know.
--
-- KEYS: the roster, the marks of meter/marks.lua. ARGV: the replica, what it does ('stay', 'return' or 'leave'), its epoch, the
-- latest revision that it has seen, the epoch for which it has written back (negative if only the journal), how long a
-- silence is an outage, then the replicas that it knows.
local LIVE_MS, GATE_MS, MARKING_MS, LEAP = 10000, 2000, 60000, 2 ^ 20
local call, roster, own, act = redis.call, KEYS[1], 'replica:' .. ARGV[1], ARGV[2]
local ownEpoch, seen = tonumber(ARGV[3]), tonumber(ARGV[4])
local function int(number) return string.format('%d', number) end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local fields, state = call('HGETALL', roster), {}
for index = 1, #fields, 2 do state[fields[index]] = fields[index + 1] end
if (state.v or '1') ~= '1' then
  return redis.error_reply('ERR the roster of replicas is in version ' .. state.v .. ' of its format, which needs a later release')
end

-- A full Redis lets a script go on once it has deleted, and a replica must be counted then too.
call('HDEL', roster, own)
if act == 'leave' then return end

local epoch, revision, kept = tonumber(state.epoch) or 0, tonumber(state.revision) or 0, tonumber(state.kept) or 0
local gate = tonumber(state.gate) or 0
local function isGated() return now < gate and gate <= now + GATE_MS end

-- The other live replicas, with the epoch for which each has written back.
local others = {}
for field, value in pairs(state) do
  local id = field ~= own and string.match(field, '^replica:(.*)')
  local at, done = string.match(value, '(%d+) (%-?%d+)')
  if id and math.abs(now - at) < LIVE_MS then others[id] = tonumber(done) elseif id then call('HDEL', roster, field) end
end

local function isAwaited()
  for _, done in pairs(others) do
    if done ~= epoch and isGated() then return true end
  end
  return false
end

local hasLost = epoch == 0 or revision < seen
local returns = act == 'return'
local begins = hasLost
  -- Redis was stalled, and some replica may have given up on it although this one has not.
  or now > (tonumber(state.due) or 0)
  or (returns and ownEpoch == 0 and not isGated())
  or (returns and ownEpoch == epoch and not isAwaited())
  -- A new replica found Redis empty before those that knew better.
  or (ownEpoch > 0 and ownEpoch < epoch and gate == 0 and revision == epoch)
if begins then
  if revision ~= epoch then kept = revision end
  epoch = math.max(now * 1000, revision + LEAP, seen + LEAP)
  local isFirst = seen == 0 and not returns and not next(others)
  gate = isFirst and 0 or now + GATE_MS
  call('DEL', KEYS[2])
  call('HSET', roster, 'v', '1', 'epoch', int(epoch), 'revision', int(epoch), 'kept', int(kept), 'gate', int(gate),
    'marking', isFirst and '0' or int(now + MARKING_MS))
end
if ownEpoch ~= epoch and isGated() then
  for index = 7, #ARGV do
    local id = ARGV[index]
    if not others[id] then
      others[id] = 0
      call('HSET', roster, 'replica:' .. id, int(now) .. ' 0')
    end
  end
end
call('HSET', roster, own, int(now) .. ' ' .. ARGV[5], 'due', int(now + ARGV[6]))

local ids, lacksJournal = {}, 0
for id, done in pairs(others) do
  ids[#ids + 1] = id
  if math.abs(done) ~= epoch and isGated() then lacksJournal = 1 end
end
return { epoch, kept, isGated() and 1 or 0, isAwaited() and 1 or 0, ids, lacksJournal }
