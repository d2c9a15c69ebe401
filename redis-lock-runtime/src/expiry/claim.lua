
-- Claims events for one listener, in order, until it has as many as it wants.
-- Sent again, it gives the same answer.
--
-- KEYS: the claims since one marker. ARGV: the listener, how many it wants, when the claims
-- expire, then the events.
-- Returns how many events it looked at, and the places of those that are the listener's.
-- Returns nil if others' claims may have expired.

local listener, want, expires = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if now_ms + 1000 >= expires then return false end

local seen, won = 0, {}
while seen < #ARGV - 3 and #won < want do
  local event = ARGV[4 + seen]
  local claimant = redis.call('HGET', KEYS[1], event)
  if not claimant or claimant == listener then
    redis.call('HSET', KEYS[1], event, listener)
    won[#won + 1] = seen
  end
  seen = seen + 1
end
if won[1] then redis.call('PEXPIRE', KEYS[1], expires - now_ms) end
return { seen, won }
