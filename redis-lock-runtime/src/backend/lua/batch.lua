-- One batch of releases and acquisitions. Exclusive locks that nobody waits for are served first,
-- in as few commands as can be, and the script returns before the rest of it is even defined.
--
-- KEYS: fence, grace, each operation's queue, each one's lock, then the members or tick key of
--       each that has one. Releases come first.
-- ARGV: the header below, then runs of like operations: how many, their token, their terms.
-- Returns the fence, how many more are reserved after it, and a note for each operation
-- that did not simply succeed: ten times its number plus a code, then any number and text.
-- With nothing else to say it returns the bare fence, which Redis sends much faster than an array.

local KEYS, ARGV, pcall_redis = KEYS, ARGV, redis.pcall
local count, releases, replicated = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1'
local not_after, who, channels = ARGV[4], ARGV[5], ARGV[6]
local OCCUPIED, NOT_OWNER, TICK_TAKEN, MISMATCH, SEATS, RERUN, GRACE, FAILED = 1, 2, 3, 4, 5, 6, 7, 8
local QUEUES, LOCKS = 2, 2 + count

local found = redis.call('MGET', unpack(KEYS, 1, LOCKS + releases))
local reply, rest = { 0, 0 }, {}
local run, done = 7, 0

local freed, freeing = {}, 0
while done < releases do
  local token, plain, ours = ARGV[run + 1], ARGV[run + 2] == '', nil
  for op = done + 1, done + ARGV[run] do
    local value = found[LOCKS + op]
    if not plain or found[QUEUES + op] then
      rest[#rest + 1] = op
    elseif value == ours or (value and string.find(value, token, 1, true) == 1) then
      ours, freeing = value, freeing + 1
      freed[freeing] = KEYS[LOCKS + op]
    else
      reply[#reply + 1] = op * 10 + NOT_OWNER
    end
    done = op
  end
  run = run + 3
end
if freeing > 0 then redis.call('DEL', unpack(freed)) end
if done == count and not rest[1] and not replicated then return reply[3] and reply or 0 end

