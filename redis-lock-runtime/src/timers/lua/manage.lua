
-- The operations of `Timers`: set, cancel, retry, get, count and list.
--
-- KEYS: the four keys of record.lua and, for a write, the hash that caches its reply.
-- ARGV: the operation and the request's deadline in Unix milliseconds. For a write, then its unique
--       request id and the reply cache's TTL in milliseconds. Then the operation's arguments.

local PAGE_SIZE = 500

local operations = {}

-- `origin` is 'now' or 'epoch', and the timer is due `offset_ms` after it.
function operations.set(id, origin, offset_ms, payload)
  local origin_ms = origin == 'now' and math.ceil(now_us / 1000) or 0
  local due_ms = string.format('%d', offset_ms + origin_ms)
  -- If `id` is running, attempt 0 makes work.lua schedule the replacement when that run ends.
  local timer = { due_ms = due_ms, attempt = 0, last_error = '', payload = payload }
  local is_new = save_timer(id, timer)
  if not is_new then redis.call('ZREM', FAILED_KEY, id) end
  if redis.call('HEXISTS', RUNNING_KEY, id) == 0 then schedule_timer(id, due_ms) end
  return 0
end

function operations.cancel(id)
  local had_record = redis.call('HDEL', DATA_KEY, id) == 1
  redis.call('ZREM', DUE_KEY, id)
  redis.call('ZREM', FAILED_KEY, id)
  if redis.call('HEXISTS', RUNNING_KEY, id) == 1 then return 'running' end
  return had_record and 'cancelled' or 'absent'
end

function operations.retry(id)
  local timer = load_timer(id)
  if not timer or redis.call('ZREM', FAILED_KEY, id) == 0 then return 0 end
  timer.attempt = 0
  save_timer(id, timer)
  schedule_timer(id, now_ms)
  return 1
end

-- Returns the `StatusRow` of `id` (see timer.rs), or nil if there is no such timer.
local function get_status_row(id)
  local run_at_ms = redis.call('ZSCORE', DUE_KEY, id)
  local failed_at_ms = redis.call('ZSCORE', FAILED_KEY, id)
  local timer, score_ms = load_timer(id), tonumber(run_at_ms or failed_at_ms)
  -- `count` includes an id whose record is unreadable, so `list` must include it too.
  if score_ms and not timer then
    timer = { due_ms = score_ms, attempt = 0, last_error = 'unreadable record', payload = '' }
  end
  if not timer then return nil end
  local is_pending = run_at_ms or timer.attempt == 0
  local state = failed_at_ms and 'failed' or is_pending and 'pending' or 'running'
  return { build_timer_row(id, timer), state, score_ms or tonumber(timer.due_ms), timer.last_error }
end

function operations.get(id)
  return get_status_row(id) or false
end

function operations.count()
  return {
    redis.call('ZCARD', DUE_KEY), redis.call('HLEN', RUNNING_KEY), redis.call('ZCARD', FAILED_KEY),
  }
end

-- Returns the page of timers in `state` that follows the timer `cursor_id` with score `cursor_ms`.
-- If that timer has been moved or removed, the page starts at the first timer whose score is at
-- least `cursor_ms`. All running timers are returned in one page.
function operations.list(state, cursor_ms, cursor_id)
  local ids
  if state == 'running' then
    ids = redis.call('HKEYS', RUNNING_KEY)
  else
    local key, start_index = state == 'failed' and FAILED_KEY or DUE_KEY, 0
    if tonumber(redis.call('ZSCORE', key, cursor_id)) == tonumber(cursor_ms) then
      start_index = redis.call('ZRANK', key, cursor_id) + 1
    else
      start_index = redis.call('ZCOUNT', key, '-inf', '(' .. cursor_ms)
    end
    ids = redis.call('ZRANGE', key, start_index, start_index + PAGE_SIZE - 1)
  end
  local page, payload_bytes = {}, 0
  for _, id in ipairs(ids) do
    local status_row = get_status_row(id)
    page[#page + 1] = status_row
    payload_bytes = payload_bytes + (status_row and #status_row[1][2] or 0)
    if payload_bytes > MAX_REPLY_PAYLOAD_BYTES and state ~= 'running' then break end
  end
  return page
end

local deadline_ms = tonumber(ARGV[2])
if now_ms > deadline_ms then
  return redis.error_reply('TOOLATE the request reached Redis after its deadline')
end
local run_operation, reply_cache_key = operations[ARGV[1]], KEYS[5]
if not reply_cache_key then return run_operation(unpack(ARGV, 3)) end

-- A write whose reply was lost is retried, possibly after its timer has run and been deleted.
-- The retry returns the cached reply, so the write takes effect once.
local request_id, reply_ttl_ms = ARGV[3], tonumber(ARGV[4])
local reply = redis.call('HGET', reply_cache_key, request_id)
if not reply then
  reply = run_operation(unpack(ARGV, 5))
  redis.call('HSET', reply_cache_key, request_id, reply)
end
-- A retry sets the TTL too, because replicas acknowledge only writes. The TTL never decreases,
-- because other clients may need their replies for longer.
redis.call('PEXPIRE', reply_cache_key, math.max(redis.call('PTTL', reply_cache_key), reply_ttl_ms))
return reply
