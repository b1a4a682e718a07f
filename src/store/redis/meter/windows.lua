-- A usage window is a queue of buckets, numbered head to tail. Most charges need only `used` and the last bucket, which
-- are read once a batch and written at its end. So `used` includes buckets that have ended, until `expire` is called.
-- They are by the index of their key, and false once it has been deleted.
local usages = sized(#lastBuckets)
-- Far from its limit, a short usage window looks for buckets that have ended only once for this many new ones.
local EXPIRE_EVERY = 8
-- After a sliding window's last bucket, it says that the key is kept until the end of a span. After a calendar period's,
-- it says that there is no other, so that its amount is all that is used. It only saves work, and may be left out.
local PLUS = ' +'
local NOTHING_ASIDE = '0 0'

-- A bucket is "<end> <amount>". Returns those, and whether it has PLUS.
local function parseBucket(text)
  local space, hasPlus = find(text, ' ', 1, true), sub(text, -2) == PLUS
  return sub(text, 1, space - 1) + 0, sub(text, space + 1, hasPlus and -3 or -1) + 0, hasPlus
end

-- Redis would delete a key with a lifetime for good when its clock is wrong, so long windows are left to ledger.ts.
local function setLifetime(key, period, ends)
  if period.long then call('PERSIST', key) else call('PEXPIRE', key, int(ends > now and ends - now or 1)) end
end

local function bucketLists()
  --include bucket-lists
end

-- Reads a usage window that is not yet in `usages`.
local function readUsage(index, period)
  local key, used, tail, ends, amount, keptUntil = KEYS[index]
  local only = not period.span and call('HGET', key, '1')
  local onlyAmount = only and sub(only, #period.endsText + 2, -3)
  if only and only == period.endsText .. ' ' .. onlyAmount .. PLUS then
    used, tail, ends = onlyAmount + 0, '1', period.ends
    amount, keptUntil = used, ends
  else
    local guess = lastBuckets[index]
    local stored = call('HMGET', key, 'used', 'tail', 'aside', guess)
    local aside, hasPlus = stored[3], false
    used, tail, ends, amount = (stored[1] or 0) + 0, stored[2] or '0', 0, 0
    if tail ~= '0' then ends, amount, hasPlus = parseBucket(tail == guess and stored[4] or call('HGET', key, tail)) end
    if ends > period.ends or (aside and aside ~= NOTHING_ASIDE and parseBucket(aside) > now) then
      if bucketLists().followClock(index, period, ends, aside or NOTHING_ASIDE) then return readUsage(index, period) end
    end
    keptUntil = hasPlus and period.span and ends - ends % period.span + period.span or ends
  end
  -- `tail` stays text. `charged` or `head` is the eighth field, and a ninth doubles the table's size.
  local usage = { key = key, period = period, used = used, tail = tail, ends = ends, amount = amount, keptUntil = keptUntil }
  usages[index] = usage
  return usage
end

-- Leaves out the buckets that have ended, once a batch. Only `prepare` removes them from Redis.
local function expire(usage)
  if usage.head then return end
  local key, tail = usage.key, usage.tail + 0
  local first = tail <= 1 and 1 or call('HGET', key, 'head') + 0
  local head, ended, used, lastEnds = first, {}, usage.used, 0
  while head <= tail do
    local field, ends, amount = int(head), usage.ends, usage.amount
    if head < tail then ends, amount = parseBucket(call('HGET', key, field)) end
    if ends > now then break end
    ended[#ended + 1] = field
    usage.used, head, lastEnds = usage.used - amount, head + 1, ends
  end
  usage.head = head
  if head == first then return end
  usage.ended, usage.aside = ended, usage.period.long and format('%d %d', lastEnds, used - usage.used)
  if head > tail then usage.head, usage.tail, usage.ends, usage.amount = 1, '0', 0, 0 end
end

-- When this much of what is used will have stopped counting. Comes after `expire`.
local function freedAt(usage, wanted)
  local tail = usage.tail + 0
  for number = usage.head, tail do
    local ends, amount = usage.ends, usage.amount
    if number < tail then ends, amount = parseBucket(call('HGET', usage.key, int(number))) end
    wanted = wanted - amount
    if wanted <= 0 then return ends end
  end
  return 0
end

-- Comes before each change to a usage window.
local function prepare(usage)
  local key = usage.key
  changed = true
  if markUsage then markUsage(key) end
  if not usage.ended then return end
  if usage.tail == '0' then
    call('DEL', key)
    usage.keptUntil = 0
  else
    call('HSET', key, 'used', format('%d', usage.used), 'head', int(usage.head))
    call('HDEL', key, unpack(usage.ended))
  end
  if usage.aside then call('HSET', key, 'aside', usage.aside) end
  usage.ended = nil
end

-- Makes the last bucket that of this time, for a batch's first charge. A bucket counts until its latest use ends, so
-- merging can delay a call but never lets one too many in.
local function openBucket(usage)
  local period = usage.period
  if usage.ends >= period.start then
    if markUsage or usage.ended then prepare(usage) end
    usage.charged = true
  else
    local tail = usage.tail + 0
    if tail > 0 and (period.long or tail % EXPIRE_EVERY == 0) then expire(usage) end
    if markUsage or usage.ended then prepare(usage) end
    if usage.tail == '0' then tail = 0 end
    -- Redis would go through all buckets at each read, in search of a field that is missing.
    if tail % BUCKETS == 2 * EXPIRE_EVERY then call('HSETNX', usage.key, 'aside', NOTHING_ASIDE) end
    usage.tail, usage.amount, usage.charged = int(tail + 1), 0, 'new bucket'
  end
  if usage.ends < period.ends then usage.ends = period.ends end
  changed = true
end

-- Returns its numbers for `JournalEntry.counts`.
local function saveUsage(usage)
  local period, tail, charged, isOfNow = usage.period, usage.tail, usage.charged, usage.ends == usage.period.ends
  local used, ends = format('%d', usage.used), isOfNow and period.endsText or format('%d', usage.ends)
  local amount = usage.amount == usage.used and used or intTexts[usage.amount] or int(usage.amount)
  if charged then
    if usage.ended then prepare(usage) end
    local key, span = usage.key, period.span
    local bucket = ends .. ' ' .. amount .. ((span or tail == '1') and PLUS or '')
    if charged == true then
      call('HSET', key, 'used', used, tail, bucket)
    elseif tail == '1' then
      call('HSET', key, 'used', used, 'tail', tail, 'head', tail, 'since', nowText, tail, bucket)
    else
      call('HSET', key, 'used', used, 'tail', tail, tail, bucket)
    end
    local keptUntil = span and usage.ends - usage.ends % span + span or usage.ends
    if keptUntil ~= usage.keptUntil then setLifetime(key, period, keptUntil) end
  end
  return used .. ',' .. (isOfNow and '-1' or ends) .. ',' .. amount .. (usage.head and ',1,' or ',0,') .. tail
end
