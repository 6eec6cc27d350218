"""Every limit on input, in one place. docs/guarantees.md says what happens past each."""

MAX_RECORD_BYTES = 1 << 20
MAX_TRANSFORM_EVENTS = 5000  # from one record
MAX_TRANSFORM_BYTES = 8 << 20
MAX_PATH_STEPS = 16
MAX_UNIT_ID_CHARACTERS = 1024
MAX_VALUE = 1e12
MAX_TIME_MS = 1 << 43  # the year 2248
MAX_LATENESS_MS = 7 * 86_400_000  # an event this late still counts as if it had come on time
MAX_IDS = 16  # paths in `events.unit_id`
MAX_DAILY_CONVERSIONS = 10_000  # of one id and one goal
MAX_METRICS = 16
MAX_ARMS = 500  # retired ones included
MAX_ATTRIBUTES = 5
MAX_ATTRIBUTE_VALUES = 250
MAX_SEGMENTS = 1000  # combinations of declared values
MAX_SEGMENT_COUNTS = 50_000  # segments, with those that have an "other", x arms x metrics
MAX_ALLOCATED_SEGMENTS = 128
MAX_SHARDS = 256
MAX_EXPERIMENTS = 10_000  # archived ones apart
LISTED_AFTER_ARCHIVING_MS = 7 * 86_400_000  # in the status and in what edges fetch over HTTP
MAX_NAME_CHARACTERS = 128
MAX_FILE_BYTES = 16 << 20
MAX_REQUEST_BYTES = 64 << 10
MAX_REQUEST_SECONDS = 15
MAX_IDLE_SECONDS = 120  # between requests on one connection; twice a slow edge's polling interval
MAX_CONNECTIONS = 20_000  # fewer if the hard limit on open files is low
