CREATE TABLE IF NOT EXISTS PREFIX_schema_version (
    version_num VARCHAR(32) NOT NULL,
    PRIMARY KEY (version_num)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_audit (
    number BIGINT NOT NULL AUTO_INCREMENT,
    at BIGINT NOT NULL,
    actor LONGBLOB,
    machine VARBINARY(32) NOT NULL,
    store VARBINARY(256) NOT NULL,
    subject VARBINARY(1024) NOT NULL,
    action VARBINARY(64) NOT NULL,
    details LONGBLOB,
    PRIMARY KEY (number)
)ENGINE=InnoDB;

CREATE INDEX IF NOT EXISTS PREFIX_audit_by_subject ON PREFIX_audit (subject, number);

CREATE TABLE IF NOT EXISTS PREFIX_completion_destinations (
    store VARBINARY(256) NOT NULL,
    tenant_id VARBINARY(128) NOT NULL,
    namespace VARBINARY(128) NOT NULL,
    destination VARBINARY(128) NOT NULL,
    binding LONGBLOB NOT NULL,
    PRIMARY KEY (store, tenant_id, namespace, destination)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_completion_subscriptions (
    store VARBINARY(256) NOT NULL,
    subscription_id VARBINARY(128) NOT NULL,
    tenant_id VARBINARY(128) NOT NULL,
    namespace VARBINARY(128) NOT NULL,
    kind VARBINARY(16) NOT NULL,
    target_id VARBINARY(128) NOT NULL,
    destination VARBINARY(128) NOT NULL,
    idempotency_key VARBINARY(128) NOT NULL,
    state VARBINARY(16) NOT NULL,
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
    last_failure LONGBLOB,
    lease_token VARBINARY(128),
    event LONGBLOB,
    profile LONGBLOB,
    PRIMARY KEY (store, subscription_id),
    CONSTRAINT PREFIX_completion_check_counters CHECK (generation BETWEEN 1 AND 1000 AND attempts BETWEEN 0 AND 8 AND total_attempts BETWEEN attempts AND 8 * generation),
    CONSTRAINT PREFIX_completion_check_states CHECK ((state = 'waiting' AND generation = 1 AND total_attempts = 0 AND last_failure IS NULL) OR (state = 'pending' AND attempts = 0) OR (state IN ('delivering', 'delivered') AND attempts >= 1) OR (state = 'retrying' AND attempts BETWEEN 1 AND 7) OR (state = 'exhausted' AND attempts = 8)),
    CONSTRAINT PREFIX_completion_check_members CHECK ((event IS NULL) = (state = 'waiting') AND (activated_at IS NULL) = (state = 'waiting') AND (next_attempt_at IS NOT NULL) = (state IN ('pending', 'retrying')) AND (lease_expires_at IS NOT NULL) = (state = 'delivering') AND (lease_token IS NOT NULL) = (state = 'delivering') AND (delivered_at IS NOT NULL) = (state = 'delivered') AND (exhausted_at IS NOT NULL) = (state = 'exhausted')),
    CONSTRAINT PREFIX_completion_check_times CHECK (created_at >= 0 AND activated_at >= created_at AND COALESCE(next_attempt_at, lease_expires_at, delivered_at, exhausted_at) >= created_at),
    CONSTRAINT PREFIX_completion_check_due CHECK (COALESCE(due_at, -1) = COALESCE(next_attempt_at, lease_expires_at, -1))
)ENGINE=InnoDB;

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_completion_by_key ON PREFIX_completion_subscriptions (target_id, kind, tenant_id, namespace, store, idempotency_key);

CREATE INDEX IF NOT EXISTS PREFIX_completion_by_state ON PREFIX_completion_subscriptions (state, store, subscription_id);

CREATE INDEX IF NOT EXISTS PREFIX_completion_due ON PREFIX_completion_subscriptions (store, tenant_id, namespace, destination, due_at, subscription_id);

CREATE TABLE IF NOT EXISTS PREFIX_completion_targets (
    store VARBINARY(256) NOT NULL,
    tenant_id VARBINARY(128) NOT NULL,
    namespace VARBINARY(128) NOT NULL,
    kind VARBINARY(16) NOT NULL,
    target_id VARBINARY(128) NOT NULL,
    subscribed BIGINT NOT NULL,
    terminal_at BIGINT,
    event LONGBLOB,
    profile LONGBLOB,
    retired BOOL NOT NULL,
    PRIMARY KEY (store, tenant_id, namespace, kind, target_id)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_fault_attempts (
    store VARBINARY(256) NOT NULL,
    step VARBINARY(256) NOT NULL,
    attempt BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status VARBINARY(32) NOT NULL,
    failure VARBINARY(32),
    policy LONGBLOB NOT NULL,
    delivery_mode VARBINARY(32) NOT NULL,
    commits BIGINT NOT NULL,
    read_retries BIGINT NOT NULL,
    process_retries BIGINT NOT NULL,
    write_retries BIGINT NOT NULL,
    read_skips BIGINT NOT NULL,
    process_skips BIGINT NOT NULL,
    write_skips BIGINT NOT NULL,
    rollback_count BIGINT NOT NULL,
    no_rollback_count BIGINT NOT NULL,
    reservations LONGBLOB NOT NULL,
    pending_skips LONGBLOB NOT NULL,
    checkpoint LONGBLOB,
    commit_in_doubt BOOL NOT NULL,
    checkpoint_in_doubt LONGBLOB,
    format INTEGER NOT NULL,
    checksum VARBINARY(64) NOT NULL,
    PRIMARY KEY (store, step, attempt),
    CONSTRAINT PREFIX_fault_attempts_status CHECK (status IN ('started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'))
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_fault_budgets (
    store VARBINARY(256) NOT NULL,
    step VARBINARY(256) NOT NULL,
    attempt BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status VARBINARY(32) NOT NULL,
    failure VARBINARY(32),
    policy LONGBLOB NOT NULL,
    delivery_mode VARBINARY(32) NOT NULL,
    commits BIGINT NOT NULL,
    read_retries BIGINT NOT NULL,
    process_retries BIGINT NOT NULL,
    write_retries BIGINT NOT NULL,
    read_skips BIGINT NOT NULL,
    process_skips BIGINT NOT NULL,
    write_skips BIGINT NOT NULL,
    rollback_count BIGINT NOT NULL,
    no_rollback_count BIGINT NOT NULL,
    reservations LONGBLOB NOT NULL,
    pending_skips LONGBLOB NOT NULL,
    checkpoint LONGBLOB,
    commit_in_doubt BOOL NOT NULL,
    checkpoint_in_doubt LONGBLOB,
    format INTEGER NOT NULL,
    checksum VARBINARY(64) NOT NULL,
    PRIMARY KEY (store, step),
    CONSTRAINT PREFIX_fault_budgets_status CHECK (status IN ('started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'))
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_outbox_deliveries (
    number BIGINT NOT NULL AUTO_INCREMENT,
    store VARBINARY(256) NOT NULL,
    delivery_id VARBINARY(256) NOT NULL,
    sequence BIGINT,
    destination_ref VARBINARY(256) NOT NULL,
    kind VARBINARY(256) NOT NULL,
    payload LONGBLOB,
    payload_reference LONGBLOB,
    payload_byte_length BIGINT,
    payload_digest VARBINARY(64) NOT NULL,
    digest_is_ours BOOL NOT NULL,
    idempotency_key VARBINARY(256),
    external_idempotency_key VARBINARY(256),
    ordering_key VARBINARY(256),
    credential_ref VARBINARY(256),
    payload_media_type VARBINARY(256),
    payload_schema VARBINARY(256),
    correlation_id VARBINARY(256),
    causation_id VARBINARY(256),
    traceparent VARBINARY(256),
    unknown_outcome_policy VARBINARY(32) NOT NULL,
    visibility_timeout_ms BIGINT NOT NULL,
    attempt_timeout_ms BIGINT NOT NULL,
    enqueued_at BIGINT NOT NULL,
    state VARBINARY(32) NOT NULL,
    available_at BIGINT NOT NULL,
    max_attempts BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    retry_count BIGINT NOT NULL,
    first_claimed_at BIGINT,
    attempt_token LONGBLOB,
    claimed_at BIGINT,
    attempt_deadline_at BIGINT,
    visibility_expires_at BIGINT,
    last_activity_at BIGINT,
    transport_activity LONGBLOB,
    attempt_started_at BIGINT,
    cancellation_requested_at BIGINT,
    cancellation_reason LONGBLOB,
    terminal_at BIGINT,
    evidence LONGBLOB,
    failure_reason VARBINARY(32),
    failure_message LONGBLOB,
    failure_details LONGBLOB,
    cleanup_pending BOOL,
    abandoned_attempt_token LONGBLOB,
    skipped_at BIGINT,
    phase VARBINARY(32) NOT NULL,
    due_at BIGINT,
    held_key VARBINARY(256),
    retention VARBINARY(16),
    PRIMARY KEY (number),
    CONSTRAINT PREFIX_outbox_attempts_bounded CHECK (attempt <= max_attempts)
)ENGINE=InnoDB;

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_outbox_by_id ON PREFIX_outbox_deliveries (delivery_id, store);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_outbox_by_key ON PREFIX_outbox_deliveries (idempotency_key, store);

CREATE INDEX IF NOT EXISTS PREFIX_outbox_by_phase ON PREFIX_outbox_deliveries (phase, store, number);

CREATE INDEX IF NOT EXISTS PREFIX_outbox_due ON PREFIX_outbox_deliveries (store, due_at, delivery_id);

CREATE INDEX IF NOT EXISTS PREFIX_outbox_due_by_destination ON PREFIX_outbox_deliveries (store, destination_ref, due_at, delivery_id);

CREATE INDEX IF NOT EXISTS PREFIX_outbox_holders ON PREFIX_outbox_deliveries (held_key, store, number);

CREATE INDEX IF NOT EXISTS PREFIX_outbox_retention ON PREFIX_outbox_deliveries (retention, store, terminal_at, delivery_id);

CREATE TABLE IF NOT EXISTS PREFIX_outbox_turns (
    store VARBINARY(256) NOT NULL,
    ordering_key VARBINARY(256) NOT NULL,
    PRIMARY KEY (store, ordering_key)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_outboxes (
    store VARBINARY(256) NOT NULL,
    namespace VARBINARY(256) NOT NULL,
    owner_id VARBINARY(256) NOT NULL,
    policy LONGBLOB NOT NULL,
    next_sequence BIGINT,
    open_at_most BIGINT,
    PRIMARY KEY (store)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_participant_gates (
    store VARBINARY(256) NOT NULL,
    saga_id VARBINARY(256) NOT NULL,
    step VARBINARY(128) NOT NULL,
    tenant_id VARBINARY(256) NOT NULL,
    workflow VARBINARY(128) NOT NULL,
    definition_version BIGINT NOT NULL,
    definition_digest VARBINARY(64) NOT NULL,
    forward VARBINARY(32) NOT NULL,
    cancel VARBINARY(32) NOT NULL,
    compensation VARBINARY(32) NOT NULL,
    resolution VARBINARY(32) NOT NULL,
    output LONGBLOB,
    needs_attention BOOL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (store, saga_id, step),
    CONSTRAINT PREFIX_participant_fence_holds CHECK ((forward = 'cancelled') = (cancel = 'confirmed'))
)ENGINE=InnoDB;

CREATE INDEX IF NOT EXISTS PREFIX_participant_gates_by_age ON PREFIX_participant_gates (store, updated_at, saga_id, step);

CREATE INDEX IF NOT EXISTS PREFIX_participant_gates_in_trouble ON PREFIX_participant_gates (needs_attention, store, saga_id, step);

CREATE TABLE IF NOT EXISTS PREFIX_participant_inbox (
    number BIGINT NOT NULL AUTO_INCREMENT,
    store VARBINARY(256) NOT NULL,
    saga_id VARBINARY(256) NOT NULL,
    step VARBINARY(128) NOT NULL,
    command_id VARBINARY(36) NOT NULL,
    phase VARBINARY(32) NOT NULL,
    attempt BIGINT NOT NULL,
    producer VARBINARY(128) NOT NULL,
    recovery_operation_id VARBINARY(256),
    received_at BIGINT NOT NULL,
    PRIMARY KEY (number)
)ENGINE=InnoDB;

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_participant_inbox_by_command ON PREFIX_participant_inbox (store, saga_id, step, command_id);

CREATE TABLE IF NOT EXISTS PREFIX_participants (
    store VARBINARY(256) NOT NULL,
    consumer VARBINARY(128) NOT NULL,
    trust LONGBLOB NOT NULL,
    steps LONGBLOB NOT NULL,
    PRIMARY KEY (store)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_recovery_records (
    store VARBINARY(256) NOT NULL,
    record_key VARBINARY(256) NOT NULL,
    format_version INTEGER NOT NULL,
    revision BIGINT NOT NULL,
    phase VARBINARY(32) NOT NULL,
    mutation_kind VARBINARY(32) NOT NULL,
    request_sha256 VARBINARY(64) NOT NULL,
    cluster_id VARBINARY(32) NOT NULL,
    collection_id VARBINARY(32) NOT NULL,
    index_resource LONGBLOB,
    caller_action_id VARBINARY(64) NOT NULL,
    effect_deadline_unix_millis BIGINT UNSIGNED NOT NULL,
    last_observed_unix_millis BIGINT UNSIGNED,
    preparation LONGBLOB,
    submission_disposition VARBINARY(32),
    terminal LONGBLOB,
    outcome VARBINARY(32) NOT NULL,
    finished_at BIGINT,
    PRIMARY KEY (store, record_key),
    CONSTRAINT PREFIX_recovery_records_phase CHECK (phase IN ('initialized', 'prepared', 'submission_started', 'submission_observed', 'terminal')),
    CONSTRAINT PREFIX_recovery_records_revision CHECK (revision >= 0)
)ENGINE=InnoDB;

CREATE INDEX IF NOT EXISTS PREFIX_recovery_by_finish ON PREFIX_recovery_records (store, finished_at, record_key);

CREATE INDEX IF NOT EXISTS PREFIX_recovery_by_outcome ON PREFIX_recovery_records (outcome, store, record_key);

CREATE TABLE IF NOT EXISTS PREFIX_replay_guards (
    store VARBINARY(256) NOT NULL,
    claims BIGINT NOT NULL,
    PRIMARY KEY (store)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_replay_nonces (
    store VARBINARY(256) NOT NULL,
    producer VARBINARY(64) NOT NULL,
    nonce VARBINARY(32) NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (store, producer, nonce)
)ENGINE=InnoDB;

CREATE INDEX IF NOT EXISTS PREFIX_replay_nonces_by_expiry ON PREFIX_replay_nonces (store, expires_at);

CREATE TABLE IF NOT EXISTS PREFIX_saga_definitions (
    store VARBINARY(256) NOT NULL,
    tenant_id VARBINARY(256) NOT NULL,
    workflow VARBINARY(128) NOT NULL,
    version BIGINT NOT NULL,
    steps LONGBLOB NOT NULL,
    digest VARBINARY(64) NOT NULL,
    lifecycle VARBINARY(16) NOT NULL,
    PRIMARY KEY (store, tenant_id, workflow, version)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_saga_quotas (
    store VARBINARY(256) NOT NULL,
    tenant_id VARBINARY(256) NOT NULL,
    unfinished_at_most BIGINT,
    PRIMARY KEY (store, tenant_id)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_saga_tenants (
    store VARBINARY(256) NOT NULL,
    tenant_id VARBINARY(256) NOT NULL,
    max_unfinished BIGINT,
    max_actions BIGINT,
    window_ms BIGINT,
    window_start BIGINT NOT NULL,
    actions BIGINT NOT NULL,
    PRIMARY KEY (store, tenant_id)
)ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS PREFIX_saga_timers (
    timer_id VARBINARY(36) NOT NULL,
    store VARBINARY(256) NOT NULL,
    saga_id VARBINARY(256) NOT NULL,
    due_at BIGINT NOT NULL,
    available_at BIGINT NOT NULL,
    token VARBINARY(128),
    PRIMARY KEY (timer_id, store),
    CONSTRAINT PREFIX_saga_timers_never_early CHECK (available_at >= due_at)
)ENGINE=InnoDB;

CREATE INDEX IF NOT EXISTS PREFIX_saga_timers_due ON PREFIX_saga_timers (store, due_at, timer_id);

CREATE TABLE IF NOT EXISTS PREFIX_sagas (
    saga_id VARBINARY(256) NOT NULL,
    store VARBINARY(256) NOT NULL,
    tenant_id VARBINARY(256) NOT NULL,
    workflow VARBINARY(128) NOT NULL,
    business_key VARBINARY(256) NOT NULL,
    definition_version BIGINT NOT NULL,
    definition_digest VARBINARY(64) NOT NULL,
    start_request_digest VARBINARY(64) NOT NULL,
    deadline_at BIGINT,
    input LONGBLOB,
    traceparent VARBINARY(256),
    status VARBINARY(32) NOT NULL,
    direction VARBINARY(16) NOT NULL,
    current_step VARBINARY(128),
    version BIGINT NOT NULL,
    paused BOOL,
    control_version BIGINT NOT NULL,
    failure_code VARBINARY(64),
    plan_version VARBINARY(64),
    ended_at BIGINT,
    steps LONGBLOB NOT NULL,
    attempts LONGBLOB NOT NULL,
    timers LONGBLOB NOT NULL,
    transitions LONGBLOB NOT NULL,
    inbox LONGBLOB NOT NULL,
    conflicts LONGBLOB NOT NULL,
    controls LONGBLOB NOT NULL,
    operations LONGBLOB NOT NULL,
    deferred LONGBLOB NOT NULL,
    PRIMARY KEY (saga_id, store),
    CONSTRAINT PREFIX_sagas_versions_from_one CHECK (version >= 1)
)ENGINE=InnoDB;

CREATE INDEX IF NOT EXISTS PREFIX_sagas_by_definition ON PREFIX_sagas (definition_digest, store, tenant_id);

CREATE UNIQUE INDEX IF NOT EXISTS PREFIX_sagas_by_key ON PREFIX_sagas (business_key, workflow, tenant_id, store);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_by_status ON PREFIX_sagas (status, store, tenant_id, saga_id);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_ended ON PREFIX_sagas (store, ended_at, saga_id);

CREATE INDEX IF NOT EXISTS PREFIX_sagas_paused ON PREFIX_sagas (paused, store, tenant_id, saga_id);

INSERT INTO PREFIX_schema_version (version_num) VALUES ('1');
