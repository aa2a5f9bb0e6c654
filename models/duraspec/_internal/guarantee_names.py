"""The guarantees, by name."""

QUEUE = "queue"
DISPATCHER = "dispatcher"
WORKERS = "workers"

NO_LOSS = "no_loss"
ONE_HOLDER = "one_holder"
REDELIVERY = "redelivery"
STALE_SUCCESS = "stale_success"
STALE_FAILURE = "stale_failure"
STALE_RETRY = "stale_retry"
FINISHED_STAYS_FINISHED = "finished_stays_finished"
BOUNDED_ATTEMPTS = "bounded_attempts"
BOUNDED_CRASHES = "bounded_crashes"
NO_POISON_BLOCKING = "no_poison_blocking"
PAYLOADS_SURVIVE = "payloads_survive"
ERROR_TEXTS_SURVIVE = "error_texts_survive"
KEYS_DEDUPLICATE = "keys_deduplicate"
KEYS_LAST = "keys_last"
HEARTBEAT_KEEPS_LEASE = "heartbeat_keeps_lease"
STALE_HEARTBEAT = "stale_heartbeat"
CANCEL_STOPS = "cancel_stops"
TRANSACTIONAL_ENQUEUE = "transactional_enqueue"
KEYS_ARE_EXACT = "keys_are_exact"
CRASHES_END = "crashes_end"
ERRORS_SURVIVE_RETRIES = "errors_survive_retries"
KEYS_ARE_FREED = "keys_are_freed"
REUSED_KEYS_DEDUPLICATE = "reused_keys_deduplicate"
CANCEL_STICKS = "cancel_sticks"
CANCEL_OUTLASTS_LAPSE = "cancel_outlasts_lapse"
SHARED_KEYS_LOSE_NOTHING = "shared_keys_lose_nothing"
REMOVAL_IS_CLEAN = "removal_is_clean"
VERBS_ARE_ATOMIC = "verbs_are_atomic"
RECOVERY_IS_ATOMIC = "recovery_is_atomic"
RECOVERS_ONCE = "recovers_once"
STABLE_IDS = "stable_ids"
ORDER_KEPT = "order_kept"
NO_LOSS_ON_CRASH = "no_loss_on_crash"
NO_LOSS_AT_FETCH = "no_loss_at_fetch"
NO_LOSS_AT_RETRY = "no_loss_at_retry"
NO_LOSS_ON_DISCONNECT = "no_loss_on_disconnect"
NO_LOSS_ON_RESTART = "no_loss_on_restart"
NO_LOSS_AT_ENQUEUE = "no_loss_at_enqueue"
NO_DUPLICATE_AT_ENQUEUE = "no_duplicate_at_enqueue"
NOTHING_STRANDED = "nothing_stranded"
NOTHING_STRANDED_ON_DISCONNECT = "nothing_stranded_on_disconnect"
WORKER_SURVIVES = "worker_survives"
WORKER_SURVIVES_OUTAGE = "worker_survives_outage"
RESUMES_AFTER_DISCONNECT = "resumes_after_disconnect"
RESUMES_AFTER_OUTAGE = "resumes_after_outage"
GRACEFUL_STOP = "graceful_stop"
GRACEFUL_STOP_OF_ALL = "graceful_stop_of_all"
POISON_SPARES_OTHERS = "poison_spares_others"
ANY_ERROR_TEXT = "any_error_text"

STATEMENTS = {
    QUEUE: {
        NO_LOSS: "A job is handed out until it ends, and ends as its holder says.",
        ONE_HOLDER: "While a lease lasts, nobody else gets the job.",
        REDELIVERY: "After a lapse the job is handed out again, unless its attempts are used up.",
        STALE_SUCCESS: "After a takeover, the former holder's success changes nothing.",
        STALE_FAILURE: "After a takeover, the former holder's failure changes nothing.",
        STALE_RETRY: "After a takeover, the former holder's retry changes nothing.",
        FINISHED_STAYS_FINISHED: "A job that is done or dead stays so, until it is deleted.",
        BOUNDED_ATTEMPTS: "A job that is always retried gets its attempts, and no more.",
        BOUNDED_CRASHES: "Attempts that end in a lapse count towards that limit too.",
        CRASHES_END: "A job whose lease always lapses is given up in the end.",
        NO_POISON_BLOCKING: "A job that never succeeds does not keep the others waiting.",
        PAYLOADS_SURVIVE: "A payload is refused at once, or handed out as it was given.",
        ERROR_TEXTS_SURVIVE: "A failure is recorded whatever its text, and the text is kept.",
        KEYS_DEDUPLICATE: "Until a job is claimed, its key adds no second job.",
        KEYS_LAST: "Nor does its key add a second job later, until the job has finished.",
        KEYS_ARE_EXACT: "Keys that differ, however slightly, are different keys.",
        HEARTBEAT_KEEPS_LEASE: "A heartbeat renews its holder's lease.",
        STALE_HEARTBEAT: "After a takeover, the former holder's heartbeat changes nothing.",
        CANCEL_STOPS: "A job that is cancelled while it waits is never handed out.",
        TRANSACTIONAL_ENQUEUE: "A job exists if, and only if, its transaction commits.",
        ERRORS_SURVIVE_RETRIES: "A job that waits for a retry shows the error of its last attempt.",
        KEYS_ARE_FREED: "Once a job has finished, however it did, its key adds a new job.",
        REUSED_KEYS_DEDUPLICATE: "A key's new job keeps the key, whatever is done to its old one.",
        SHARED_KEYS_LOSE_NOTHING: "If a claimed job's key admits a second job, both still run.",
        CANCEL_STICKS: "A job that is cancelled while it is held ends with its holder's report.",
        CANCEL_OUTLASTS_LAPSE: "If its holder never reports, that job ends when the lease lapses.",
        REMOVAL_IS_CLEAN: "A finished job that is removed is gone, and its key is free.",
        VERBS_ARE_ATOMIC: "Two verbs at once end as they would in one order or the other.",
        RECOVERY_IS_ATOMIC: "So do a recovery and any other verb.",
        RECOVERS_ONCE: "Two recoveries at once bring a job back once, and charge it once.",
    },
    DISPATCHER: {
        NO_LOSS: "A message is sent until it is accepted or its attempts are used up.",
        STABLE_IDS: "Every attempt at a message carries the same id, which no other has.",
        BOUNDED_ATTEMPTS: "No message is sent more often than its attempts allow, restarts apart.",
        ORDER_KEPT: "No message is sent before the earlier ones of its key are accepted.",
    },
    WORKERS: {
        NO_LOSS: "A job is not lost if its handler fails, or its worker is killed or paused.",
        NO_LOSS_ON_CRASH: "A job is not lost if only the process of its handler dies.",
        NO_LOSS_AT_FETCH: "A job is not lost if its worker is killed or paused as it fetches it.",
        NO_LOSS_AT_RETRY: "A job is not lost if the report of its failure is interrupted.",
        NO_LOSS_ON_DISCONNECT: "A job is not lost with a worker's connection.",
        NO_LOSS_ON_RESTART: "A job is not lost if the broker is killed and started again.",
        NO_LOSS_AT_ENQUEUE: "An enqueue that loses its connection raises, or its job runs.",
        NO_DUPLICATE_AT_ENQUEUE: "An enqueue that loses its connection adds no second job.",
        REDELIVERY: "A job that was interrupted once is not given up, if it has attempts left.",
        NOTHING_STRANDED: "A dead worker's job comes back while other workers simply run on.",
        NOTHING_STRANDED_ON_DISCONNECT: "After a lost connection, no job waits for a restart.",
        ONE_HOLDER: "A job with a slow handler does not run a second time meanwhile.",
        WORKER_SURVIVES: "A worker does not exit at a handler's error, or one lost connection.",
        WORKER_SURVIVES_OUTAGE: "A worker does not exit while the broker is briefly away.",
        RESUMES_AFTER_DISCONNECT: "A worker that outlives a lost connection takes jobs again.",
        RESUMES_AFTER_OUTAGE: "A worker that outlives an outage takes jobs again, every time.",
        GRACEFUL_STOP: "SIGTERM to a worker's main process loses no job.",
        GRACEFUL_STOP_OF_ALL: "SIGTERM to all of a worker's processes loses no job.",
        FINISHED_STAYS_FINISHED: "A worker that wakes from a pause does not reopen a finished job.",
        BOUNDED_ATTEMPTS: "A job that always fails gets its attempts, and no more.",
        BOUNDED_CRASHES: "A job that always kills its process is given up at the limit.",
        POISON_SPARES_OTHERS: "The jobs beside one that kills its process still succeed.",
        ANY_ERROR_TEXT: "A failure is retried, and the worker goes on, whatever the error's text.",
    },
}

CLAIMED_BY_NAME = (
    ERRORS_SURVIVE_RETRIES,
    KEYS_ARE_FREED,
    REUSED_KEYS_DEDUPLICATE,
    SHARED_KEYS_LOSE_NOTHING,
    CANCEL_STICKS,
    CANCEL_OUTLASTS_LAPSE,
    REMOVAL_IS_CLEAN,
    VERBS_ARE_ATOMIC,
    RECOVERY_IS_ATOMIC,
    RECOVERS_ONCE,
)
"""These ask more of a queue or its adapter than those who claim `OF_A_QUEUE` have signed up to."""
SPLIT_FROM = {KEYS_ARE_EXACT: KEYS_DEDUPLICATE, CRASHES_END: BOUNDED_CRASHES}
"""Known-failures files and saved stories of release 0.1.0 call these by the wider name."""
OF_A_QUEUE = tuple(name for name in STATEMENTS[QUEUE] if name not in CLAIMED_BY_NAME)
"""The guarantees of a queue, but for those that have to be claimed by name."""
OF_A_DISPATCHER = tuple(STATEMENTS[DISPATCHER])
"""The guarantees that a dispatcher of webhooks can be checked for."""
OF_WORKERS = tuple(STATEMENTS[WORKERS])
"""The guarantees that a queue's real workers can be checked for."""
