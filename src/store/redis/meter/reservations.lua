-- On a Cluster, shared counts are charged first, and the charge is undone if the caller's own counts refuse it. Until then
-- the sorted set `reserved` has a member "<id> <calls> <cost> <key> <key>... " for it. See cluster/reservations.ts.
-- The sorted set `undone` has "<when it was made> <key> <key>... " for those that were undone, by when that was.
-- Use that may be undone gives no warning: the finding is "reserved", and a reservation of no calls asks again later.
local reserved, undone, open

local function nameIn(key) return ' ' .. match(key, '}:(.*)') .. ' ' end

-- Returns a counter's reserved amount, and when the oldest of those reservations was made.
local function amountOf(counter, key)
  open = open or call('ZRANGEBYSCORE', reserved, '(' .. nowText, int(now + HOUR_MS), 'WITHSCORES')
  local name, sum, oldest = nameIn(key), 0, math.huge
  for at = 1, #open, 2 do
    if find(open[at], name, 1, true) then
      sum = sum + match(open[at], counter.isSpend and ' %d+ (%d+)' or ' (%d+)')
      oldest = math.min(oldest, open[at + 1] - PLACE_MS)
    end
  end
  return sum, oldest
end

-- `fullAts` has, by counter, when the call last found it full.
function ops.reserve(reservedIndex, undoneIndex, name, calls, fullAts, terms, place)
  reserved, undone = KEYS[reservedIndex], KEYS[undoneIndex]

  -- For a call that is `excess` over the limit: nothing if it is refused, or else the time to ask about next. Under load
  -- some reservation is always open, so only those of that time are awaited.
  local function doubtedAt(number, counter, key, excess)
    local fullAt, sum, oldest = fullAts[number] or 0, amountOf(counter, key)
    if sum < excess then return nil end
    if fullAt == 0 then return now end
    local counted = nameIn(key)
    for _, text in ipairs(call('ZRANGEBYSCORE', undone, int(fullAt + PLACE_MS), '+inf')) do
      if match(text, '%d+') + 0 <= fullAt and find(text, counted, 1, true) then return now end
    end
    return oldest <= fullAt and fullAt or nil
  end

  local result, admitted = charge(terms, 1, place, nil, { calls = calls, amountOf = amountOf, doubtedAt = doubtedAt })
  if not admitted or calls == 0 then return result end
  hold(reserved, name)
  if open then
    table.insert(open, name)
    table.insert(open, now + PLACE_MS)
  end
  return result
end
