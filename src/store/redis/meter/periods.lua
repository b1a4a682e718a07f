-- When a use at this time stops counting.
local function endOf(window, at)
  local day = (at - at % DAY_MS) / DAY_MS
  if window == 'day' then return (day + 1) * DAY_MS end
  if window == 'week' then return (day + 7 - (day + 3) % 7) * DAY_MS end
  if window ~= 'month' then return at + window end
  local floor = math.floor
  local function firstOf(year)
    return 365 * (year - 1970) + floor((year - 1969) / 4) - floor((year - 1901) / 100) + floor((year - 1601) / 400)
  end
  local year = 1970 + floor(day / 365)
  while firstOf(year) > day do year = year - 1 end
  local first = firstOf(year)
  for _, length in ipairs({ 31, firstOf(year + 1) - first - 337, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }) do
    first = first + length
    if first > day then return first * DAY_MS end
  end
end

-- The earliest end of a use that shares a bucket with one that has this end.
local function bucketStart(window, ends)
  return type(window) == 'number' and ends - ends % math.ceil(window / BUCKETS) or ends
end

-- A sliding window's key is kept until the end of a span, of which a window has so many, and so most charges set no lifetime.
local SPANS = 8
local periods = {}

-- What follows from a window at this time. Only a sliding one has a `span`.
local function periodOf(window)
  local period = periods[window]
  if period then return period end
  local ends, span = endOf(window, now), type(window) == 'number' and math.ceil(window / SPANS)
  period = {
    window = window, span = span, long = not span or window > HOUR_MS,
    ends = ends, endsText = format('%d', ends), start = span and bucketStart(window, ends) or ends,
  }
  periods[window] = period
  return period
end
