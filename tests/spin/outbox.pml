/* One delivery among two workers, a sweeper, a receiver and an operator.
 *
 * The record follows "Commands" and "Moves" in docs/specification/outbox.md. Each time is what is left to wait.
 * The build sets POLICY, and may plant a fault: BLIND_RETRY or NO_TOKEN_CHECK.
 */

#define VISIBILITY_TIMEOUT 1
#define ATTEMPT_TIMEOUT 2
#define OPERATOR_RETRIES 1

#define PARK 0
#define DEAD_LETTER 1
#define RETRY_WITH_IDEMPOTENCY 2

mtype = {
    queued, retry_scheduled, claimed, attempting, cancellation_requested,
    acknowledged, rejected, cancelled, dead_lettered, unknown_outcome,
    idle, begun, sent, nothing, retryable, unknown, decided, overtaken
};

mtype state = queued;
byte attempt, max_attempts = 2;
byte available_in, visible_for, deadline_in;

mtype phase[2] = idle, heard[2] = nothing;
bool is_latest[2];           /* the worker holds the token of the latest claim */
mtype sweep = nothing;       /* an expiry that is decided and not yet written */
byte sweep_available_in;
byte applied, operator_retries;

#define WAITING (state == queued || state == retry_scheduled)
#define LEASED (state == claimed || state == attempting || state == cancellation_requested)
#define REOPENABLE (state == unknown_outcome || state == dead_lettered || state == rejected)
#define BACKOFF (attempt == 1 -> 1 : 2)
#define LESS_ONE(wait) wait = (wait > 0 -> wait - 1 : 0)

#ifdef NO_TOKEN_CHECK
#define FENCE(w) (LEASED && deadline_in > 0)
#else
#define FENCE(w) (LEASED && is_latest[w] && deadline_in > 0)
#endif

#ifdef BLIND_RETRY
#define RETRIES_WHEN_LOST (state == attempting)
#else
#define RETRIES_WHEN_LOST (state == attempting && POLICY == RETRY_WITH_IDEMPOTENCY)
#endif

/* Every write raises the generation, which defeats a sweeper that read before it. */
inline written() {
    if :: sweep == decided -> sweep = overtaken; sweep_available_in = 0 :: else fi
}

inline leave(next) { state = next; available_in = 0; visible_for = 0; deadline_in = 0 }

inline renew() {
    visible_for = (VISIBILITY_TIMEOUT < deadline_in -> VISIBILITY_TIMEOUT : deadline_in)
}

inline again(wait) {
    if
    :: attempt >= max_attempts -> leave(dead_lettered)
    :: else -> leave(retry_scheduled); available_in = wait
    fi
}

inline lost(wait) {
    if
    :: RETRIES_WHEN_LOST -> again(wait)
    :: else -> leave((POLICY == DEAD_LETTER -> dead_lettered : unknown_outcome))
    fi
}

inline drop(w) { phase[w] = idle; heard[w] = nothing; is_latest[w] = false }

inline check() {
#ifdef DUMP
    c_code {
        printf("state %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d\n",
            now.state, now.attempt, now.max_attempts,
            now.available_in, now.visible_for, now.deadline_in,
            now.sweep, now.sweep_available_in, now.applied, now.operator_retries,
            now.phase[0], now.is_latest[0], now.heard[0],
            now.phase[1], now.is_latest[1], now.heard[1]);
    };
#endif
    assert(applied <= 1 + operator_retries);
    assert(state != acknowledged || applied > 0)
}

inline send(w, arrives, answer) {
    d_step {
        phase[w] == begun;
        if
        :: arrives && (POLICY != RETRY_WITH_IDEMPOTENCY || applied == 0) -> applied++
        :: else
        fi;
        phase[w] = sent; heard[w] = answer; check()
    }
}

active [2] proctype worker() {
end:
    do
    :: d_step {
        phase[_pid] == idle && WAITING && available_in == 0;
        state = claimed; attempt++; deadline_in = ATTEMPT_TIMEOUT; renew(); written();
        is_latest[1 - _pid] = false; is_latest[_pid] = true; phase[_pid] = claimed; check()
    }
    :: d_step {
        phase[_pid] == claimed;
        if
        :: FENCE(_pid) && state == claimed ->
            state = attempting; renew(); written(); phase[_pid] = begun
        :: else -> drop(_pid)
        fi;
        check()
    }
    :: d_step { phase[_pid] != idle && FENCE(_pid); renew(); written(); check() }
    :: send(_pid, true, acknowledged)
    :: send(_pid, false, retryable)
    :: send(_pid, false, rejected)
    :: send(_pid, false, unknown)
    :: send(_pid, true, unknown)
    :: d_step {
        phase[_pid] == sent;
        if
        :: FENCE(_pid) && state != claimed ->
            if /* within a d_step, the first that applies */
            :: heard[_pid] == acknowledged -> leave(acknowledged)
            :: heard[_pid] == unknown -> lost(BACKOFF)
            :: state == cancellation_requested -> leave(cancelled)
            :: heard[_pid] == rejected -> leave(rejected)
            :: else -> again(BACKOFF)
            fi;
            written()
        :: else
        fi;
        drop(_pid); check()
    }
    :: d_step { phase[_pid] != idle; drop(_pid); check() } /* a crash */
    od
}

active proctype sweeper() {
end:
    do
    :: d_step {
        sweep == nothing && LEASED && (visible_for == 0 || deadline_in == 0);
        sweep = decided;
        if
        :: (state == claimed || RETRIES_WHEN_LOST) && attempt < max_attempts ->
            sweep_available_in = BACKOFF
        :: else
        fi;
        check()
    }
    :: d_step {
        sweep != nothing;
        if
        :: sweep == overtaken
        :: state == claimed -> again(sweep_available_in)
        :: else -> lost(sweep_available_in)
        fi;
        sweep = nothing; sweep_available_in = 0; check()
    }
    od
}

active proctype others() {
end:
    do
    :: d_step {
        LESS_ONE(available_in); LESS_ONE(visible_for); LESS_ONE(deadline_in);
        LESS_ONE(sweep_available_in); check()
    }
    :: d_step { state == attempting; state = cancellation_requested; written(); check() }
    :: d_step { WAITING || state == claimed; leave(cancelled); written(); check() }
    :: d_step {
        REOPENABLE && operator_retries < OPERATOR_RETRIES;
        state = queued; operator_retries++; written();
        max_attempts = (max_attempts > attempt -> max_attempts : attempt + 1); check()
    }
    od
}
