-- Reads and corrects usage windows and ledger rows.
local function usageOf(index, period) return usages[index] or readUsage(index, period) end

function ops.record(day, row, calls, cost)
  day = days[day]
  day.calls[row], day.costs[row] = (day.calls[row] or 0) + calls, (day.costs[row] or 0) + cost
end

local function refund(at, index, window, amount, warned)
  local usage, wanted = usageOf(index, periodOf(window)), bucketStart(window, endOf(window, at))
  local key = usage.key
  expire(usage)
  -- A usage window newer than the charge was reset in between, and does not hold it.
  if (tonumber(call('HGET', key, 'since')) or now) > at then return end
  local tail = usage.tail + 0
  for number = tail, usage.head, -1 do
    local ends, held = usage.ends, usage.amount
    if number < tail then ends, held = parseBucket(call('HGET', key, int(number))) end
    if bucketStart(window, ends) == wanted and held >= amount then
      prepare(usage)
      usage.used = usage.used - amount
      if number == tail then usage.amount = held - amount end
      call('HSET', key, 'used', int(usage.used), int(number), format('%d %d', ends, held - amount))
      if warned then call('HSET', key, 'quiet', '0') end
    end
    if bucketStart(window, ends) <= wanted then return end
  end
end

function ops.refund(at, counted)
  for _, entry in ipairs(counted) do refund(at, unpack(entry)) end
end

function ops.read(shape, indexes)
  local readings = {}
  for number, counter in ipairs(shapes[shape]) do
    local period = counter.period
    if period then
      local usage = usageOf(indexes[number], period)
      expire(usage)
      readings[number] = format('[%d,%d]', usage.used, period.span and freedAt(usage, 1) or period.ends)
    else
      readings[number] = format('[%d,0]', running(KEYS[indexes[number]]))
    end
  end
  return '[' .. concat(readings, ',') .. ']'
end

function ops.reset(indexes)
  local found = 0
  for _, index in ipairs(indexes) do
    if markUsage then markUsage(KEYS[index]) end
    -- A usage window that this batch has begun is not in Redis yet.
    if call('DEL', KEYS[index]) == 1 or usages[index] and usages[index].charged then found = found + 1 end
    changed, usages[index] = true, false
  end
  return format('[%d]', found)
end

-- The two operations on counts below come before all charges in a batch, so no usage window has unsaved changes.

-- Adds what a replica admitted alone.
function ops.count(index, window, added)
  local key, period, lists = KEYS[index], periodOf(window), bucketLists()
  usageOf(index, period)
  if markUsage then markUsage(key) end
  local buckets = lists.read(key)
  for _, bucket in ipairs(added) do lists.insert(buckets, window, bucket[1], bucket[2]) end
  lists.write(index, period, buckets)
  expire(readUsage(index, period))
end

-- Puts back a count as it was at a revision that Redis has lost. The latest revision wins, and only its difference from
-- the mark is added, so neither another replica's copy nor use since then is counted twice. With no marks, it only raises.
function ops.restore(index, window, knownAt, known)
  local key, period, lists = KEYS[index], periodOf(window), bucketLists()
  usageOf(index, period)
  local buckets = lists.read(key)
  local marked = marks and call('HGET', marks, key)
  local markedAt, base = unpack(marked and cjson.decode(marked) or { 0, buckets })
  if markedAt >= knownAt then return end
  if marks then mark(key, format('[%d,%s]', knownAt, lists.json(known))) end
  local missing = lists.sum(known, now) - lists.sum(base, now)
  for at = #known, 1, -1 do
    local amount = math.min(missing, known[at][2])
    if amount <= 0 then break end
    lists.insert(buckets, window, known[at][1], amount)
    missing = missing - amount
  end
  for at = marks and #buckets or 0, 1, -1 do
    local amount = math.min(-missing, buckets[at][2])
    buckets[at][2], missing = buckets[at][2] - amount, missing + amount
  end
  lists.write(index, period, buckets)
  expire(readUsage(index, period))
end

-- The same for a row of the ledger. Its keys are the day's open rows, those being packed, and the packed ones. Returns
-- what the row has come to, if it changed.
function ops.restoreRow(indexes, row, knownAt, calls, cost)
  local key = KEYS[indexes[1]]
  if call('EXISTS', KEYS[indexes[2]], KEYS[indexes[3]]) > 0 then return end
  local stored = call('HMGET', key, 'calls ' .. row, 'cost ' .. row)
  local marked = marks and call('HGET', marks, key .. row)
  local markedAt, baseCalls, baseCost = unpack(marked and cjson.decode(marked) or { 0, tonumber(stored[1]) or 0, tonumber(stored[2]) or 0 })
  if markedAt >= knownAt or (not marks and calls <= baseCalls) then return end
  if marks then mark(key .. row, format('[%d,%d,%d]', knownAt, calls, cost)) end
  local function raise(field, by) return call('HINCRBY', key, field .. row, int(by)) end
  changed = true
  return format('[%d,%d]', raise('calls ', calls - baseCalls), raise('cost ', cost - baseCost))
end
