CREATE TABLE IF NOT EXISTS PREFIX_schema_version (
    version_num VARCHAR(32) NOT NULL,
    PRIMARY KEY (version_num)
);

CREATE TABLE IF NOT EXISTS PREFIX_audit (
    number BIGSERIAL NOT NULL,
    at BIGINT NOT NULL,
    actor TEXT,
    machine TEXT COLLATE "C" NOT NULL,
    store TEXT COLLATE "C" NOT NULL,
    subject TEXT COLLATE "C" NOT NULL,
    action TEXT COLLATE "C" NOT NULL,
    details TEXT,
    PRIMARY KEY (number)
);

CREATE INDEX IF NOT EXISTS PREFIX_audit_by_subject ON PREFIX_audit (subject, number);

CREATE TABLE IF NOT EXISTS PREFIX_completion_destinations (
    store TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    destination TEXT COLLATE "C" NOT NULL,
    binding TEXT NOT NULL,
    PRIMARY KEY (store, tenant_id, namespace, destination)
);

CREATE TABLE IF NOT EXISTS PREFIX_completion_subscriptions (
    store TEXT COLLATE "C" NOT NULL,
    subscription_id TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    target_id TEXT COLLATE "C" NOT NULL,
    destination TEXT COLLATE "C" NOT NULL,
    idempotency_key TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    generation BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    total_attempts BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    activated_at BIGINT,
    next_attempt_at BIGINT,
    lease_expires_at BIGINT,
    delivered_at BIGINT,
    exhausted_at BIGINT,
    due_at BIGINT,
    last_failure TEXT,
    lease_token TEXT COLLATE "C",
    event TEXT,
    profile TEXT,
    PRIMARY KEY (store, subscription_id),
    CONSTRAINT PREFIX_completion_check_counters CHECK (generation BETWEEN 1 AND 1000 AND attempts BETWEEN 0 AND 8 AND total_attempts BETWEEN attempts AND 8 * generation),
    CONSTRAINT PREFIX_completion_check_states CHECK ((state = 'waiting' AND generation = 1 AND total_attempts = 0 AND last_failure IS NULL) OR (state = 'pending' AND attempts = 0) OR (state IN ('delivering', 'delivered') AND attempts >= 1) OR (state = 'retrying' AND attempts BETWEEN 1 AND 7) OR (state = 'exhausted' AND attempts = 8)),
    CONSTRAINT PREFIX_completion_check_members CHECK ((event IS NULL) = (state = 'waiting') AND (activated_at IS NULL) = (state = 'waiting') AND (next_attempt_at IS NOT NULL) = (state IN ('pending', 'retrying')) AND (lease_expires_at IS NOT NULL) = (state = 'delivering') AND (lease_token IS NOT NULL) = (state = 'delivering') AND (delivered_at IS NOT NULL) = (state = 'delivered') AND (exhausted_at IS NOT NULL) = (state = 'exhausted')),
    CONSTRAINT PREFIX_completion_check_times CHECK (created_at >= 0 AND activated_at >= created_at AND COALESCE(next_attempt_at, lease_expires_at, delivered_at, exhausted_at) >= created_at),
    CONSTRAINT PREFIX_completion_check_due CHECK (COALESCE(due_at, -1) = COALESCE(next_attempt_at, lease_expires_at, -1))
);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_completion_by_key ON PREFIX_completion_subscriptions (target_id, kind, tenant_id, namespace, store, idempotency_key) WHERE target_id IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_completion_by_state ON PREFIX_completion_subscriptions (state, store, subscription_id) WHERE state IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_completion_due ON PREFIX_completion_subscriptions (store, tenant_id, namespace, destination, due_at, subscription_id) WHERE due_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_completion_targets (
    store TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    target_id TEXT COLLATE "C" NOT NULL,
    subscribed BIGINT NOT NULL,
    terminal_at BIGINT,
    event TEXT,
    profile TEXT,
    retired BOOLEAN NOT NULL,
    PRIMARY KEY (store, tenant_id, namespace, kind, target_id)
);

CREATE TABLE IF NOT EXISTS PREFIX_fault_attempts (
    store TEXT COLLATE "C" NOT NULL,
    step TEXT COLLATE "C" NOT NULL,
    attempt BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    failure TEXT COLLATE "C",
    policy TEXT NOT NULL,
    delivery_mode TEXT COLLATE "C" NOT NULL,
    commits BIGINT NOT NULL,
    read_retries BIGINT NOT NULL,
    process_retries BIGINT NOT NULL,
    write_retries BIGINT NOT NULL,
    read_skips BIGINT NOT NULL,
    process_skips BIGINT NOT NULL,
    write_skips BIGINT NOT NULL,
    rollback_count BIGINT NOT NULL,
    no_rollback_count BIGINT NOT NULL,
    reservations TEXT NOT NULL,
    pending_skips TEXT NOT NULL,
    checkpoint TEXT,
    commit_in_doubt BOOLEAN NOT NULL,
    checkpoint_in_doubt TEXT,
    format INTEGER NOT NULL,
    checksum TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (store, step, attempt),
    CONSTRAINT PREFIX_fault_attempts_status CHECK (status IN ('started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'))
);

CREATE TABLE IF NOT EXISTS PREFIX_fault_budgets (
    store TEXT COLLATE "C" NOT NULL,
    step TEXT COLLATE "C" NOT NULL,
    attempt BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    failure TEXT COLLATE "C",
    policy TEXT NOT NULL,
    delivery_mode TEXT COLLATE "C" NOT NULL,
    commits BIGINT NOT NULL,
    read_retries BIGINT NOT NULL,
    process_retries BIGINT NOT NULL,
    write_retries BIGINT NOT NULL,
    read_skips BIGINT NOT NULL,
    process_skips BIGINT NOT NULL,
    write_skips BIGINT NOT NULL,
    rollback_count BIGINT NOT NULL,
    no_rollback_count BIGINT NOT NULL,
    reservations TEXT NOT NULL,
    pending_skips TEXT NOT NULL,
    checkpoint TEXT,
    commit_in_doubt BOOLEAN NOT NULL,
    checkpoint_in_doubt TEXT,
    format INTEGER NOT NULL,
    checksum TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (store, step),
    CONSTRAINT PREFIX_fault_budgets_status CHECK (status IN ('started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'))
);

CREATE TABLE IF NOT EXISTS PREFIX_outbox_deliveries (
    number BIGSERIAL NOT NULL,
    store TEXT COLLATE "C" NOT NULL,
    delivery_id TEXT COLLATE "C" NOT NULL,
    sequence BIGINT,
    destination_ref TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    payload TEXT,
    payload_reference TEXT,
    payload_byte_length BIGINT,
    payload_digest TEXT COLLATE "C" NOT NULL,
    digest_is_ours BOOLEAN NOT NULL,
    idempotency_key TEXT COLLATE "C",
    external_idempotency_key TEXT COLLATE "C",
    ordering_key TEXT COLLATE "C",
    credential_ref TEXT COLLATE "C",
    payload_media_type TEXT COLLATE "C",
    payload_schema TEXT COLLATE "C",
    correlation_id TEXT COLLATE "C",
    causation_id TEXT COLLATE "C",
    traceparent TEXT COLLATE "C",
    unknown_outcome_policy TEXT COLLATE "C" NOT NULL,
    visibility_timeout_ms BIGINT NOT NULL,
    attempt_timeout_ms BIGINT NOT NULL,
    enqueued_at BIGINT NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    available_at BIGINT NOT NULL,
    max_attempts BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    retry_count BIGINT NOT NULL,
    first_claimed_at BIGINT,
    attempt_token TEXT,
    claimed_at BIGINT,
    attempt_deadline_at BIGINT,
    visibility_expires_at BIGINT,
    last_activity_at BIGINT,
    transport_activity TEXT,
    attempt_started_at BIGINT,
    cancellation_requested_at BIGINT,
    cancellation_reason TEXT,
    terminal_at BIGINT,
    evidence TEXT,
    failure_reason TEXT COLLATE "C",
    failure_message TEXT,
    failure_details TEXT,
    cleanup_pending BOOLEAN,
    abandoned_attempt_token TEXT,
    skipped_at BIGINT,
    phase TEXT COLLATE "C" NOT NULL,
    due_at BIGINT,
    held_key TEXT COLLATE "C",
    retention TEXT COLLATE "C",
    PRIMARY KEY (number),
    CONSTRAINT PREFIX_outbox_attempts_bounded CHECK (attempt <= max_attempts)
);

ALTER TABLE PREFIX_outbox_deliveries SET (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_outbox_by_id ON PREFIX_outbox_deliveries (delivery_id, store) WHERE delivery_id IS NOT NULL;

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_outbox_by_key ON PREFIX_outbox_deliveries (idempotency_key, store) WHERE idempotency_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_by_phase ON PREFIX_outbox_deliveries (phase, store, number) WHERE phase IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_due ON PREFIX_outbox_deliveries (store, due_at, delivery_id) WHERE due_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_due_by_destination ON PREFIX_outbox_deliveries (store, destination_ref, due_at, delivery_id) WHERE due_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_holders ON PREFIX_outbox_deliveries (held_key, store, number) WHERE held_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_retention ON PREFIX_outbox_deliveries (retention, store, terminal_at, delivery_id) WHERE retention IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_outbox_turns (
    store TEXT COLLATE "C" NOT NULL,
    ordering_key TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (store, ordering_key)
);

CREATE TABLE IF NOT EXISTS PREFIX_outboxes (
    store TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    owner_id TEXT COLLATE "C" NOT NULL,
    policy TEXT NOT NULL,
    next_sequence BIGINT,
    open_at_most BIGINT,
    PRIMARY KEY (store)
);

CREATE TABLE IF NOT EXISTS PREFIX_participant_gates (
    store TEXT COLLATE "C" NOT NULL,
    saga_id TEXT COLLATE "C" NOT NULL,
    step TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    workflow TEXT COLLATE "C" NOT NULL,
    definition_version BIGINT NOT NULL,
    definition_digest TEXT COLLATE "C" NOT NULL,
    forward TEXT COLLATE "C" NOT NULL,
    cancel TEXT COLLATE "C" NOT NULL,
    compensation TEXT COLLATE "C" NOT NULL,
    resolution TEXT COLLATE "C" NOT NULL,
    output TEXT,
    needs_attention BOOLEAN,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (store, saga_id, step),
    CONSTRAINT PREFIX_participant_fence_holds CHECK ((forward = 'cancelled') = (cancel = 'confirmed'))
);

CREATE INDEX IF NOT EXISTS PREFIX_participant_gates_by_age ON PREFIX_participant_gates (store, updated_at, saga_id, step) WHERE updated_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_participant_gates_in_trouble ON PREFIX_participant_gates (needs_attention, store, saga_id, step) WHERE needs_attention IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_participant_inbox (
    number BIGSERIAL NOT NULL,
    store TEXT COLLATE "C" NOT NULL,
    saga_id TEXT COLLATE "C" NOT NULL,
    step TEXT COLLATE "C" NOT NULL,
    command_id TEXT COLLATE "C" NOT NULL,
    phase TEXT COLLATE "C" NOT NULL,
    attempt BIGINT NOT NULL,
    producer TEXT COLLATE "C" NOT NULL,
    recovery_operation_id TEXT COLLATE "C",
    received_at BIGINT NOT NULL,
    PRIMARY KEY (number)
);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_participant_inbox_by_command ON PREFIX_participant_inbox (store, saga_id, step, command_id);

CREATE TABLE IF NOT EXISTS PREFIX_participants (
    store TEXT COLLATE "C" NOT NULL,
    consumer TEXT COLLATE "C" NOT NULL,
    trust TEXT NOT NULL,
    steps TEXT NOT NULL,
    PRIMARY KEY (store)
);

CREATE TABLE IF NOT EXISTS PREFIX_recovery_records (
    store TEXT COLLATE "C" NOT NULL,
    record_key TEXT COLLATE "C" NOT NULL,
    format_version INTEGER NOT NULL,
    revision BIGINT NOT NULL,
    phase TEXT COLLATE "C" NOT NULL,
    mutation_kind TEXT COLLATE "C" NOT NULL,
    request_sha256 TEXT COLLATE "C" NOT NULL,
    cluster_id TEXT COLLATE "C" NOT NULL,
    collection_id TEXT COLLATE "C" NOT NULL,
    index_resource TEXT,
    caller_action_id TEXT COLLATE "C" NOT NULL,
    effect_deadline_unix_millis NUMERIC(20, 0) NOT NULL,
    last_observed_unix_millis NUMERIC(20, 0),
    preparation TEXT,
    submission_disposition TEXT COLLATE "C",
    terminal TEXT,
    outcome TEXT COLLATE "C" NOT NULL,
    finished_at BIGINT,
    PRIMARY KEY (store, record_key),
    CONSTRAINT PREFIX_recovery_records_phase CHECK (phase IN ('initialized', 'prepared', 'submission_started', 'submission_observed', 'terminal')),
    CONSTRAINT PREFIX_recovery_records_revision CHECK (revision >= 0)
);

CREATE INDEX IF NOT EXISTS PREFIX_recovery_by_finish ON PREFIX_recovery_records (store, finished_at, record_key) WHERE finished_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_recovery_by_outcome ON PREFIX_recovery_records (outcome, store, record_key) WHERE outcome IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_replay_guards (
    store TEXT COLLATE "C" NOT NULL,
    claims BIGINT NOT NULL,
    PRIMARY KEY (store)
);

CREATE TABLE IF NOT EXISTS PREFIX_replay_nonces (
    store TEXT COLLATE "C" NOT NULL,
    producer TEXT COLLATE "C" NOT NULL,
    nonce TEXT COLLATE "C" NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (store, producer, nonce)
);

CREATE INDEX IF NOT EXISTS PREFIX_replay_nonces_by_expiry ON PREFIX_replay_nonces (store, expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_saga_definitions (
    store TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    workflow TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    steps TEXT NOT NULL,
    digest TEXT COLLATE "C" NOT NULL,
    lifecycle TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (store, tenant_id, workflow, version)
);

CREATE TABLE IF NOT EXISTS PREFIX_saga_quotas (
    store TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    unfinished_at_most BIGINT,
    PRIMARY KEY (store, tenant_id)
);

CREATE TABLE IF NOT EXISTS PREFIX_saga_tenants (
    store TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    max_unfinished BIGINT,
    max_actions BIGINT,
    window_ms BIGINT,
    window_start BIGINT NOT NULL,
    actions BIGINT NOT NULL,
    PRIMARY KEY (store, tenant_id)
);

CREATE TABLE IF NOT EXISTS PREFIX_saga_timers (
    timer_id TEXT COLLATE "C" NOT NULL,
    store TEXT COLLATE "C" NOT NULL,
    saga_id TEXT COLLATE "C" NOT NULL,
    due_at BIGINT NOT NULL,
    available_at BIGINT NOT NULL,
    token TEXT COLLATE "C",
    PRIMARY KEY (timer_id, store),
    CONSTRAINT PREFIX_saga_timers_never_early CHECK (available_at >= due_at)
);

CREATE INDEX IF NOT EXISTS PREFIX_saga_timers_due ON PREFIX_saga_timers (store, due_at, timer_id) WHERE due_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_sagas (
    saga_id TEXT COLLATE "C" NOT NULL,
    store TEXT COLLATE "C" NOT NULL,
    tenant_id TEXT COLLATE "C" NOT NULL,
    workflow TEXT COLLATE "C" NOT NULL,
    business_key TEXT COLLATE "C" NOT NULL,
    definition_version BIGINT NOT NULL,
    definition_digest TEXT COLLATE "C" NOT NULL,
    start_request_digest TEXT COLLATE "C" NOT NULL,
    deadline_at BIGINT,
    input TEXT,
    traceparent TEXT COLLATE "C",
    status TEXT COLLATE "C" NOT NULL,
    direction TEXT COLLATE "C" NOT NULL,
    current_step TEXT COLLATE "C",
    version BIGINT NOT NULL,
    paused BOOLEAN,
    control_version BIGINT NOT NULL,
    failure_code TEXT COLLATE "C",
    plan_version TEXT COLLATE "C",
    ended_at BIGINT,
    steps TEXT NOT NULL,
    attempts TEXT NOT NULL,
    timers TEXT NOT NULL,
    transitions TEXT NOT NULL,
    inbox TEXT NOT NULL,
    conflicts TEXT NOT NULL,
    controls TEXT NOT NULL,
    operations TEXT NOT NULL,
    deferred TEXT NOT NULL,
    PRIMARY KEY (saga_id, store),
    CONSTRAINT PREFIX_sagas_versions_from_one CHECK (version >= 1)
);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_by_definition ON PREFIX_sagas (definition_digest, store, tenant_id) WHERE definition_digest IS NOT NULL;

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_sagas_by_key ON PREFIX_sagas (business_key, workflow, tenant_id, store) WHERE business_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_sagas_by_status ON PREFIX_sagas (status, store, tenant_id, saga_id) WHERE status IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_sagas_ended ON PREFIX_sagas (store, ended_at, saga_id) WHERE ended_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_sagas_paused ON PREFIX_sagas (paused, store, tenant_id, saga_id) WHERE paused IS NOT NULL;

INSERT INTO PREFIX_schema_version (version_num) VALUES ('1');

SELECT setval(pg_get_serial_sequence('PREFIX_audit', 'number'), 8, false);

SELECT setval(pg_get_serial_sequence('PREFIX_outbox_deliveries', 'number'), 21, false);

SELECT setval(pg_get_serial_sequence('PREFIX_participant_inbox', 'number'), 4, false);
