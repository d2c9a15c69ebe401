
-- Timer storage. A timer's record in format 1 is '1 <due> <attempt> <last error>\n<payload>'.
-- An id is in at most one of DUE_KEY, RUNNING_KEY and FAILED_KEY.

local DUE_KEY, DATA_KEY, RUNNING_KEY, FAILED_KEY = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

-- A reply that lists timers ends with the timer that takes its total payload size over this limit.
local MAX_REPLY_PAYLOAD_BYTES = 4194304

-- Returns the timer `id`, or nil if its record is missing or not in format 1.
local function load_timer(id)
  local record = redis.call('HGET', DATA_KEY, id)
  local _, header_end, due_ms, attempt, last_error =
    string.find(record or '', '^1 (%d+) (%d+) ([^\n]*)\n')
  return header_end and {
    due_ms = due_ms, attempt = tonumber(attempt), last_error = last_error,
    payload = string.sub(record, header_end + 1),
  }
end

-- Writes the record of `timer`. Returns whether `id` had no record before.
local function save_timer(id, timer)
  local header = '1 ' .. timer.due_ms .. ' ' .. timer.attempt .. ' ' .. timer.last_error
  return redis.call('HSET', DATA_KEY, id, header .. '\n' .. timer.payload) == 1
end

-- Makes `id` pending until `run_at_ms`. Workers sleep until the earliest pending timer is due, so
-- they are notified if `id` becomes the earliest. The channel has the same name as DUE_KEY.
local function schedule_timer(id, run_at_ms)
  redis.call('ZADD', DUE_KEY, run_at_ms, id)
  if redis.call('ZRANK', DUE_KEY, id) == 0 then redis.pcall('PUBLISH', DUE_KEY, '') end
end

-- Returns a `TimerRow` (see timer.rs).
local function build_timer_row(id, timer)
  return { id, timer.payload, timer.due_ms, timer.attempt }
end
