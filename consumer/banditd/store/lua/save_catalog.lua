-- Stores the catalog in one shard. From then on, the shard takes only batches read under it.
--
-- KEYS     state
-- ARGV     the newest revision that may be replaced, revision, counting revision, catalog, format,
--          number of shards
-- Returns  1, or 0 if a newer one is there

if (tonumber(redis.call('HGET', KEYS[1], 'revision')) or 0) > tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], 'revision', ARGV[2], 'counting_revision', ARGV[3],
  'catalog', ARGV[4], 'format', ARGV[5], 'shards', ARGV[6])
return 1
