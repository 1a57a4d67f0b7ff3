"""The steps that must be atomic, in Lua."""

from proxy.queue.fleet.layout import GROUP, MAX_AGE_MS, MOST_EXCHANGES, MOST_RESULTS

_NOW = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

# The key's own expiry ends the content even when no role is left to trim it.
_AGE = f"""
redis.call('XTRIM', KEYS[1], 'MINID', string.format('%d', now - {MAX_AGE_MS}))
redis.call('PEXPIRE', KEYS[1], {MAX_AGE_MS})
"""

# A full Redis must refuse exchanges and nothing else, or it could not be emptied or steered.
_THOUGH_FULL = "#!lua flags=allow-oom"

SMALL_WRITE = f"""{_THOUGH_FULL}
return redis.call(ARGV[1], unpack(ARGV, 2))
"""
"""Arguments: one command."""

# Without flags, a script is refused only at its first write. So the adding comes first.
PUBLISH = f"""{_NOW}
local added = 0
for at = 1, #ARGV, 2 do
  redis.call('XADD', KEYS[1], 'MAXLEN', {2 * MOST_EXCHANGES}, '*',
    'ticket', ARGV[at], 'exchange', ARGV[at + 1])
  added = added + #ARGV[at + 1]
end
{_AGE}
if redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('SET', KEYS[2], redis.call('MEMORY', 'USAGE', KEYS[1], 'SAMPLES', 0) or 0, 'PX', 1000)
  added = 0
end
return {{redis.call('XLEN', KEYS[1]), redis.call('INCRBY', KEYS[2], added)}}
"""
"""Keys: a pair's exchanges and their size. Arguments: tickets and exchanges. Gives their number and size."""

SETTLE = f"""{_THOUGH_FULL}{_NOW}
for at = 1, #ARGV, 3 do
  redis.call('XACK', KEYS[2], '{GROUP}', ARGV[at])
  redis.call('XDEL', KEYS[2], ARGV[at])
  redis.call('XADD', KEYS[1], 'MAXLEN', {MOST_RESULTS}, '*', 'ticket', ARGV[at + 1], 'result', ARGV[at + 2])
end
{_AGE}
"""
"""Keys: the results and a pair's exchanges. Arguments: entry ids, tickets and results."""

VIEW = f"""#!lua flags=no-writes{_NOW}
local heads = {{}}
for at = 3, #KEYS, 2 do
  local first = redis.call('XRANGE', KEYS[at], '-', '+', 'COUNT', 1)[1]
  table.insert(heads, {{first and first[1] or false, redis.call('GET', KEYS[at + 1])}})
end
local results = redis.call('XRANGE', KEYS[2], ARGV[1], '+', 'COUNT', ARGV[2])
return {{now, redis.call('HGETALL', KEYS[1]), results, heads}}
"""
"""Keys: the statements, the results, and each pair's exchanges and size. Arguments: a start and a count.

Gives the time, the statements, those results, and each pair's oldest id and size. No exchange leaves Redis.
"""

SPEND = f"""{_THOUGH_FULL}{_NOW}
local per_minute, bucket = tonumber(ARGV[1]), redis.call('HMGET', KEYS[1], 'left', 'at')
local earned = (now - (bucket[2] or now)) * per_minute / 60000
local left = math.min((bucket[1] or per_minute) + earned, per_minute) - ARGV[2]
redis.call('HSET', KEYS[1], 'left', left, 'at', now)
redis.call('PEXPIRE', KEYS[1], string.format('%d', 60000 * (2 - math.min(left, 0) / per_minute)))
return tostring(left)
"""
"""Key: a budget. Arguments: its allowance a minute, and what was spent. Gives what is left."""
