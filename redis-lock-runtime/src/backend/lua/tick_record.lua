
-- A tick record stores the watermark (the highest claimed tick, which never decreases) and the
-- last run. It has four lines:
--   1 <watermark> <expires at> <unclaimed ranges> <tick> <outcome> <is rerun> <duration> <token>
--   <since> <pid>@<host>
--   <zone>
--   <schedule>

-- Parses `text`, the value of a tick key or false. Numbers remain strings, and `details` holds the
-- last three lines. If the key does not exist, the result has no run and `tick_ms` is nil.
local function parse_tick_record(text)
  if not text then return { watermark_ms = '0', expires_at_ms = '0', unclaimed_ranges = '[]' } end
  local watermark_ms, expires_at_ms, unclaimed_ranges,
    tick_ms, outcome, rerun_flag, duration_ms, token, details =
    string.match(text, '^1 (%d+) (%d+) (%S+) (%d+) (%a+) (%d) (%S+) (%S+)\n(.*)')
  if not watermark_ms then error('unsupported tick record format: expected version 1') end
  return {
    watermark_ms = watermark_ms, expires_at_ms = expires_at_ms, unclaimed_ranges = unclaimed_ranges,
    tick_ms = tick_ms, outcome = outcome, is_rerun = rerun_flag == '1', duration_ms = duration_ms,
    token = token, details = details,
  }
end
