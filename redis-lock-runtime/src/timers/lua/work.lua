
-- One step of a worker: applies its reports, recovers abandoned timers and claims due timers.
-- RUNNING_KEY maps each claimed id to its claim, '<step number> <worker>', where the worker is a
-- member of the workers' lock.
--
-- KEYS: the four keys of record.lua, then the three keys below.
-- ARGV: the seven header values below, then the ids that the worker has in flight (only in a
--       sweep), then five values for each report: id, claim, outcome, retry delay and error.
-- Returns the milliseconds until the next timer is due (-1 if there is none, or if one is due but
-- the worker's lease is invalid or the restart grace is active), and the claimed timers, each with
-- its fence.

local MEMBERS_KEY, GRACE_KEY, FENCE_KEY = KEYS[5], KEYS[6], KEYS[7]
local IN_FLIGHT_START_INDEX = 8

local deadline_ms, worker, step_number = tonumber(ARGV[1]), ARGV[2], ARGV[3]
local max_claim_count, is_sweep = tonumber(ARGV[4]), ARGV[5] == '1'
local failed_step_ranges, in_flight_count = ARGV[6], ARGV[7]
local reports_start_index = IN_FLIGHT_START_INDEX + in_flight_count

-- Ends the claim on `id`. `outcome` is 'done', 'retry', 'failed' or 'unstarted'. It is ignored if
-- the timer was deleted (no record) or replaced (attempt 0) during the attempt.
local function finish_attempt(id, outcome, retry_delay_ms, last_error)
  redis.call('HDEL', RUNNING_KEY, id)
  local timer = load_timer(id)
  if not timer then return end
  if timer.attempt == 0 then return schedule_timer(id, timer.due_ms) end
  if outcome == 'done' then return redis.call('HDEL', DATA_KEY, id) end
  if outcome == 'unstarted' then
    timer.attempt = timer.attempt - 1
  else
    timer.last_error = last_error
  end
  save_timer(id, timer)
  if outcome == 'failed' then
    redis.call('ZADD', FAILED_KEY, now_ms, id)
  else
    schedule_timer(id, now_ms + retry_delay_ms)
  end
end

local lease_validity_cache = {}
local function has_valid_lease(member)
  if lease_validity_cache[member] == nil then
    local lease_end_ms = tonumber(redis.call('ZSCORE', MEMBERS_KEY, member) or 0)
    lease_validity_cache[member] = lease_end_ms >= now_ms
  end
  return lease_validity_cache[member]
end

for index = reports_start_index, #ARGV, 5 do
  local id, claim = ARGV[index], ARGV[index + 1]
  if redis.call('HGET', RUNNING_KEY, id) == claim then
    finish_attempt(id, ARGV[index + 2], ARGV[index + 3], ARGV[index + 4])
  end
end

-- Returns whether the worker received no reply to its step `number`. `failed_step_ranges` lists
-- those steps as inclusive ranges: '<start>-<end> ...'.
local function is_failed_step(number)
  for range_start, range_end in string.gmatch(failed_step_ranges, '(%d+)-(%d+)') do
    if tonumber(range_start) <= number and number <= tonumber(range_end) then return true end
  end
end

-- A sweep reschedules the claimed timers that no handler is running. The two error strings are
-- stored in the timer's record.
if is_sweep then
  local ids_and_claims, is_in_flight = redis.call('HGETALL', RUNNING_KEY), {}
  for index = IN_FLIGHT_START_INDEX, reports_start_index - 1 do is_in_flight[ARGV[index]] = true end
  for index = 1, #ids_and_claims, 2 do
    local id = ids_and_claims[index]
    local claim_step, claimant = string.match(ids_and_claims[index + 1], '^(%d+) (.*)')
    local is_own_claim = claimant == worker
    if is_own_claim and is_failed_step(tonumber(claim_step)) then
      finish_attempt(id, 'unstarted', 0)
    elseif not has_valid_lease(claimant) then
      finish_attempt(id, 'retry', 0, 'its worker stopped')
    elseif is_own_claim and tonumber(claim_step) < tonumber(step_number)
      and not is_in_flight[id] then
      finish_attempt(id, 'retry', 0, 'Redis lost its report')
    end
  end
end

-- A failed step may have made all of this step's writes already. Replicas acknowledge only writes,
-- so rewrite the TTL of MEMBERS_KEY unchanged.
local members_ttl_ms = failed_step_ranges ~= '' and redis.call('PTTL', MEMBERS_KEY) or 0
if members_ttl_ms > 0 then redis.call('PEXPIRE', MEMBERS_KEY, members_ttl_ms) end

-- Returns the milliseconds until the earliest pending timer is due, or -1 if none is pending.
local function get_next_due_delay_ms()
  local run_at_ms = redis.call('ZRANGE', DUE_KEY, 0, 0, 'WITHSCORES')[2]
  return run_at_ms and math.max(run_at_ms - now_ms, 0) or -1
end

local next_due_delay_ms, claimed_rows = get_next_due_delay_ms(), {}
if next_due_delay_ms ~= 0 or max_claim_count == 0 or now_ms > deadline_ms then
  return { next_due_delay_ms, claimed_rows }
end
if not has_valid_lease(worker) or redis.call('GET', GRACE_KEY) then return { -1, claimed_rows } end

-- The ids that one step claims are distinct, so they can share one fence.
local fence, payload_bytes = get_next_fence(redis.call('GET', FENCE_KEY)), 0
local due_ids = redis.call('ZRANGEBYSCORE', DUE_KEY, '-inf', now_ms, 'LIMIT', 0, max_claim_count)
for _, id in ipairs(due_ids) do
  redis.call('ZREM', DUE_KEY, id)
  local timer = load_timer(id)
  if timer then
    timer.attempt = timer.attempt + 1
    save_timer(id, timer)
    redis.call('HSET', RUNNING_KEY, id, step_number .. ' ' .. worker)
    claimed_rows[#claimed_rows + 1] = { build_timer_row(id, timer), fence }
    payload_bytes = payload_bytes + #timer.payload
    if payload_bytes > MAX_REPLY_PAYLOAD_BYTES then break end
  else
    -- An unreadable record is kept unchanged, and its id is marked as failed.
    redis.call('ZADD', FAILED_KEY, now_ms, id)
  end
end
redis.call('SET', FENCE_KEY, string.format('%d', fence))
return { get_next_due_delay_ms(), claimed_rows }
