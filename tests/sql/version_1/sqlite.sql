CREATE TABLE IF NOT EXISTS PREFIX_schema_version (
    version_num VARCHAR(32) NOT NULL,
    PRIMARY KEY (version_num)
);

CREATE TABLE IF NOT EXISTS PREFIX_audit (
    number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    at BIGINT NOT NULL,
    actor TEXT,
    machine TEXT NOT NULL,
    store TEXT NOT NULL,
    subject TEXT NOT NULL,
    action TEXT NOT NULL,
    details TEXT
);

CREATE INDEX IF NOT EXISTS PREFIX_audit_by_subject ON PREFIX_audit (subject, number);

CREATE TABLE IF NOT EXISTS PREFIX_completion_destinations (
    store TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    namespace TEXT NOT NULL,
    destination TEXT NOT NULL,
    binding TEXT NOT NULL,
    PRIMARY KEY (store, tenant_id, namespace, destination)
);

CREATE TABLE IF NOT EXISTS PREFIX_completion_subscriptions (
    store TEXT NOT NULL,
    subscription_id TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT NOT NULL,
    target_id TEXT NOT NULL,
    destination TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    state TEXT NOT NULL,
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
    lease_token TEXT,
    event TEXT,
    profile TEXT,
    PRIMARY KEY (store, subscription_id),
    CONSTRAINT PREFIX_completion_check_counters CHECK (generation BETWEEN 1 AND 1000 AND attempts BETWEEN 0 AND 8 AND total_attempts BETWEEN attempts AND 8 * generation),
    CONSTRAINT PREFIX_completion_check_states CHECK ((state = 'waiting' AND generation = 1 AND total_attempts = 0 AND last_failure IS NULL) OR (state = 'pending' AND attempts = 0) OR (state IN ('delivering', 'delivered') AND attempts >= 1) OR (state = 'retrying' AND attempts BETWEEN 1 AND 7) OR (state = 'exhausted' AND attempts = 8)),
    CONSTRAINT PREFIX_completion_check_members CHECK ((event IS NULL) = (state = 'waiting') AND (activated_at IS NULL) = (state = 'waiting') AND (next_attempt_at IS NOT NULL) = (state IN ('pending', 'retrying')) AND (lease_expires_at IS NOT NULL) = (state = 'delivering') AND (lease_token IS NOT NULL) = (state = 'delivering') AND (delivered_at IS NOT NULL) = (state = 'delivered') AND (exhausted_at IS NOT NULL) = (state = 'exhausted')),
    CONSTRAINT PREFIX_completion_check_times CHECK (created_at >= 0 AND activated_at >= created_at AND COALESCE(next_attempt_at, lease_expires_at, delivered_at, exhausted_at) >= created_at),
    CONSTRAINT PREFIX_completion_check_due CHECK (COALESCE(due_at, -1) = COALESCE(next_attempt_at, lease_expires_at, -1))
);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_completion_by_key ON PREFIX_completion_subscriptions (target_id, kind, tenant_id, namespace, store, idempotency_key);

CREATE INDEX IF NOT EXISTS PREFIX_completion_by_state ON PREFIX_completion_subscriptions (state, store, subscription_id);

CREATE INDEX IF NOT EXISTS PREFIX_completion_due ON PREFIX_completion_subscriptions (store, tenant_id, namespace, destination, due_at, subscription_id) WHERE due_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_completion_targets (
    store TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT NOT NULL,
    target_id TEXT NOT NULL,
    subscribed BIGINT NOT NULL,
    terminal_at BIGINT,
    event TEXT,
    profile TEXT,
    retired BOOLEAN NOT NULL,
    PRIMARY KEY (store, tenant_id, namespace, kind, target_id)
);

CREATE TABLE IF NOT EXISTS PREFIX_fault_attempts (
    store TEXT NOT NULL,
    step TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status TEXT NOT NULL,
    failure TEXT,
    policy TEXT NOT NULL,
    delivery_mode TEXT NOT NULL,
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
    checksum TEXT NOT NULL,
    PRIMARY KEY (store, step, attempt),
    CONSTRAINT PREFIX_fault_attempts_status CHECK (status IN ('started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'))
);

CREATE TABLE IF NOT EXISTS PREFIX_fault_budgets (
    store TEXT NOT NULL,
    step TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status TEXT NOT NULL,
    failure TEXT,
    policy TEXT NOT NULL,
    delivery_mode TEXT NOT NULL,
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
    checksum TEXT NOT NULL,
    PRIMARY KEY (store, step),
    CONSTRAINT PREFIX_fault_budgets_status CHECK (status IN ('started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'))
);

CREATE TABLE IF NOT EXISTS PREFIX_outbox_deliveries (
    number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    store TEXT NOT NULL,
    delivery_id TEXT NOT NULL,
    sequence BIGINT,
    destination_ref TEXT NOT NULL,
    kind TEXT NOT NULL,
    payload TEXT,
    payload_reference TEXT,
    payload_byte_length BIGINT,
    payload_digest TEXT NOT NULL,
    digest_is_ours BOOLEAN NOT NULL,
    idempotency_key TEXT,
    external_idempotency_key TEXT,
    ordering_key TEXT,
    credential_ref TEXT,
    payload_media_type TEXT,
    payload_schema TEXT,
    correlation_id TEXT,
    causation_id TEXT,
    traceparent TEXT,
    unknown_outcome_policy TEXT NOT NULL,
    visibility_timeout_ms BIGINT NOT NULL,
    attempt_timeout_ms BIGINT NOT NULL,
    enqueued_at BIGINT NOT NULL,
    state TEXT NOT NULL,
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
    failure_reason TEXT,
    failure_message TEXT,
    failure_details TEXT,
    cleanup_pending BOOLEAN,
    abandoned_attempt_token TEXT,
    skipped_at BIGINT,
    phase TEXT NOT NULL,
    due_at BIGINT,
    held_key TEXT,
    retention TEXT,
    CONSTRAINT PREFIX_outbox_attempts_bounded CHECK (attempt <= max_attempts)
);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_outbox_by_id ON PREFIX_outbox_deliveries (delivery_id, store);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_outbox_by_key ON PREFIX_outbox_deliveries (idempotency_key, store) WHERE idempotency_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_by_phase ON PREFIX_outbox_deliveries (phase, store, number);

CREATE INDEX IF NOT EXISTS PREFIX_outbox_due ON PREFIX_outbox_deliveries (store, due_at, delivery_id) WHERE due_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_due_by_destination ON PREFIX_outbox_deliveries (store, destination_ref, due_at, delivery_id) WHERE due_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_holders ON PREFIX_outbox_deliveries (held_key, store, number) WHERE held_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_outbox_retention ON PREFIX_outbox_deliveries (retention, store, terminal_at, delivery_id) WHERE retention IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_outbox_turns (
    store TEXT NOT NULL,
    ordering_key TEXT NOT NULL,
    PRIMARY KEY (store, ordering_key)
);

CREATE TABLE IF NOT EXISTS PREFIX_outboxes (
    store TEXT NOT NULL,
    namespace TEXT NOT NULL,
    owner_id TEXT NOT NULL,
    policy TEXT NOT NULL,
    next_sequence BIGINT,
    open_at_most BIGINT,
    PRIMARY KEY (store)
);

CREATE TABLE IF NOT EXISTS PREFIX_participant_gates (
    store TEXT NOT NULL,
    saga_id TEXT NOT NULL,
    step TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    workflow TEXT NOT NULL,
    definition_version BIGINT NOT NULL,
    definition_digest TEXT NOT NULL,
    forward TEXT NOT NULL,
    cancel TEXT NOT NULL,
    compensation TEXT NOT NULL,
    resolution TEXT NOT NULL,
    output TEXT,
    needs_attention BOOLEAN,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (store, saga_id, step),
    CONSTRAINT PREFIX_participant_fence_holds CHECK ((forward = 'cancelled') = (cancel = 'confirmed'))
);

CREATE INDEX IF NOT EXISTS PREFIX_participant_gates_by_age ON PREFIX_participant_gates (store, updated_at, saga_id, step);

CREATE INDEX IF NOT EXISTS PREFIX_participant_gates_in_trouble ON PREFIX_participant_gates (needs_attention, store, saga_id, step) WHERE needs_attention IS NOT NULL;

CREATE TABLE IF NOT EXISTS PREFIX_participant_inbox (
    number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    store TEXT NOT NULL,
    saga_id TEXT NOT NULL,
    step TEXT NOT NULL,
    command_id TEXT NOT NULL,
    phase TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    producer TEXT NOT NULL,
    recovery_operation_id TEXT,
    received_at BIGINT NOT NULL
);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_participant_inbox_by_command ON PREFIX_participant_inbox (store, saga_id, step, command_id);

CREATE TABLE IF NOT EXISTS PREFIX_participants (
    store TEXT NOT NULL,
    consumer TEXT NOT NULL,
    trust TEXT NOT NULL,
    steps TEXT NOT NULL,
    PRIMARY KEY (store)
);

CREATE TABLE IF NOT EXISTS PREFIX_recovery_records (
    store TEXT NOT NULL,
    record_key TEXT NOT NULL,
    format_version INTEGER NOT NULL,
    revision BIGINT NOT NULL,
    phase TEXT NOT NULL,
    mutation_kind TEXT NOT NULL,
    request_sha256 TEXT NOT NULL,
    cluster_id TEXT NOT NULL,
    collection_id TEXT NOT NULL,
    index_resource TEXT,
    caller_action_id TEXT NOT NULL,
    effect_deadline_unix_millis TEXT NOT NULL,
    last_observed_unix_millis TEXT,
    preparation TEXT,
    submission_disposition TEXT,
    terminal TEXT,
    outcome TEXT NOT NULL,
    finished_at BIGINT,
    PRIMARY KEY (store, record_key),
    CONSTRAINT PREFIX_recovery_records_phase CHECK (phase IN ('initialized', 'prepared', 'submission_started', 'submission_observed', 'terminal')),
    CONSTRAINT PREFIX_recovery_records_revision CHECK (revision >= 0)
);

CREATE INDEX IF NOT EXISTS PREFIX_recovery_by_finish ON PREFIX_recovery_records (store, finished_at, record_key) WHERE finished_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_recovery_by_outcome ON PREFIX_recovery_records (outcome, store, record_key);

CREATE TABLE IF NOT EXISTS PREFIX_replay_guards (
    store TEXT NOT NULL,
    claims BIGINT NOT NULL,
    PRIMARY KEY (store)
);

CREATE TABLE IF NOT EXISTS PREFIX_replay_nonces (
    store TEXT NOT NULL,
    producer TEXT NOT NULL,
    nonce TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (store, producer, nonce)
);

CREATE INDEX IF NOT EXISTS PREFIX_replay_nonces_by_expiry ON PREFIX_replay_nonces (store, expires_at);

CREATE TABLE IF NOT EXISTS PREFIX_saga_definitions (
    store TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    workflow TEXT NOT NULL,
    version BIGINT NOT NULL,
    steps TEXT NOT NULL,
    digest TEXT NOT NULL,
    lifecycle TEXT NOT NULL,
    PRIMARY KEY (store, tenant_id, workflow, version)
);

CREATE TABLE IF NOT EXISTS PREFIX_saga_quotas (
    store TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    unfinished_at_most BIGINT,
    PRIMARY KEY (store, tenant_id)
);

CREATE TABLE IF NOT EXISTS PREFIX_saga_tenants (
    store TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    max_unfinished BIGINT,
    max_actions BIGINT,
    window_ms BIGINT,
    window_start BIGINT NOT NULL,
    actions BIGINT NOT NULL,
    PRIMARY KEY (store, tenant_id)
);

CREATE TABLE IF NOT EXISTS PREFIX_saga_timers (
    timer_id TEXT NOT NULL,
    store TEXT NOT NULL,
    saga_id TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    available_at BIGINT NOT NULL,
    token TEXT,
    PRIMARY KEY (timer_id, store),
    CONSTRAINT PREFIX_saga_timers_never_early CHECK (available_at >= due_at)
);

CREATE INDEX IF NOT EXISTS PREFIX_saga_timers_due ON PREFIX_saga_timers (store, due_at, timer_id);

CREATE TABLE IF NOT EXISTS PREFIX_sagas (
    saga_id TEXT NOT NULL,
    store TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    workflow TEXT NOT NULL,
    business_key TEXT NOT NULL,
    definition_version BIGINT NOT NULL,
    definition_digest TEXT NOT NULL,
    start_request_digest TEXT NOT NULL,
    deadline_at BIGINT,
    input TEXT,
    traceparent TEXT,
    status TEXT NOT NULL,
    direction TEXT NOT NULL,
    current_step TEXT,
    version BIGINT NOT NULL,
    paused BOOLEAN,
    control_version BIGINT NOT NULL,
    failure_code TEXT,
    plan_version TEXT,
    ended_at BIGINT,
    steps TEXT NOT NULL,
    attempts TEXT NOT NULL,
    timers TEXT NOT NULL,
    transitions TEXT NOT NULL,
    inbox TEXT NOT NULL,
    conflicts TEXT NOT NULL,
    controls TEXT NOT NULL,
    operations TEXT NOT NULL,
    "deferred" TEXT NOT NULL,
    PRIMARY KEY (saga_id, store),
    CONSTRAINT PREFIX_sagas_versions_from_one CHECK (version >= 1)
);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_by_definition ON PREFIX_sagas (definition_digest, store, tenant_id);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_sagas_by_key ON PREFIX_sagas (business_key, workflow, tenant_id, store);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_by_status ON PREFIX_sagas (status, store, tenant_id, saga_id);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_ended ON PREFIX_sagas (store, ended_at, saga_id) WHERE ended_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS PREFIX_sagas_paused ON PREFIX_sagas (paused, store, tenant_id, saga_id) WHERE paused IS NOT NULL;

INSERT INTO PREFIX_schema_version (version_num) VALUES ('1');
