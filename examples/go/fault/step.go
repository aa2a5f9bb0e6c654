package fault

import (
	"fmt"
	"sort"
)

// acceptedIn lists, for every command but start, the statuses that take it.
var acceptedIn = map[string]map[string]bool{
	"fault":    {"started": true},
	"wake":     {"backing_off": true},
	"commit":   {"started": true},
	"complete": {"started": true},
	"stop":     {"started": true, "backing_off": true},
	"crash":    {"started": true, "backing_off": true},
	"recover":  {"unknown": true},
	"restart":  {"stopped": true, "failed": true},
}

var failureIn = map[Phase]string{Read: "reader", Process: "processor", Write: "writer"}

// A Change is the outcome of an accepted command.
type Change struct {
	Budget
	Effects []Effect
}

// Step applies a command to a budget, which is nil before the start and is never modified.
func Step(budget *Budget, command Command) (Change, error) {
	if command.Type == "start" {
		return start(budget, command)
	}
	if err := guard(budget, command); err != nil {
		return Change{}, err
	}
	change := Change{*budget, []Effect{}}
	change.apply(command)
	return change, nil
}

func start(budget *Budget, command Command) (Change, error) {
	if budget != nil {
		return Change{}, Rejection("already_started")
	}
	atomic := command.DeliveryMode == "atomic_same_resource"
	if err := command.Policy.CheckCapabilities(atomic); err != nil {
		return Change{}, err
	}
	started := Budget{
		Status:       "started",
		Policy:       command.Policy,
		DeliveryMode: command.DeliveryMode,
		Attempt:      1,
		Reservations: []Reservation{},
		PendingSkips: []PendingSkip{},
	}
	return Change{started, []Effect{}}, nil
}

func guard(budget *Budget, command Command) error {
	statuses, known := acceptedIn[command.Type]
	switch {
	case !known:
		return fmt.Errorf("there is no command %q", command.Type)
	case budget == nil:
		return Rejection("not_started")
	case !statuses[budget.Status] && command.Type == "restart":
		return Rejection("not_restartable")
	case !statuses[budget.Status]:
		return Rejection("wrong_status")
	case command.Type == "fault" && !command.Phase.Traits().Skippable:
		return Rejection("not_component_phase")
	case command.Type == "complete" && len(budget.PendingSkips) > 0:
		return Rejection("uncommitted_skips")
	case command.Type == "recover" && command.Applied && !budget.CommitInDoubt:
		return Rejection("nothing_in_doubt")
	}
	return nil
}

func (change *Change) apply(command Command) {
	switch command.Type {
	case "fault":
		change.fault(command)
	case "wake":
		change.Status = "started"
	case "commit":
		change.commit(command.Outcome)
	case "complete":
		change.Status = "completed"
	case "stop":
		change.stop(command.InterruptsAttempt)
	case "crash":
		change.end("failed", "crashed")
	case "recover":
		if command.Applied {
			change.applyChunk()
		}
		change.CommitInDoubt = false
		change.end("failed", "recovered")
	case "restart":
		change.Status, change.Failure = "started", ""
		change.Attempt++
	}
}

func (change *Change) fault(command Command) {
	others, spent := []Reservation{}, uint32(0)
	for _, held := range change.Reservations {
		if held.Phase == command.Phase && held.Position == command.Position {
			spent = held.Ordinal
		} else {
			others = append(others, held)
		}
	}
	incident := Incident{command.Phase, command.Category, spent, change.skipsWithPending()}
	decision := change.Policy.decide(incident, command.Evidence)
	change.emit(Effect{Type: "decided", Decision: &decision})
	switch decision.Type {
	case "retry":
		change.retry(command, decision, others)
	case "skip":
		change.skip(PendingSkip{command.Phase, decision.Disposition})
	case "fail_and_rollback":
		change.rollBack()
		change.end("failed", failureIn[command.Phase])
	case "stop":
		change.rollBack()
		change.end("stopped", "")
	case "unknown":
		change.end("unknown", "")
	}
}

// retry is given the reservations of all other keys.
func (change *Change) retry(command Command, decision Decision, others []Reservation) {
	change.rollBack()
	if command.StopRequested {
		change.end("stopped", "")
		return
	}
	isNew := len(others) == len(change.Reservations)
	if isNew && uint32(len(others)) >= change.Policy.RetryStateLimit {
		change.end("failed", "retry_state_exhausted")
		return
	}
	all := append(others, Reservation{command.Phase, command.Position, command.Category, decision.Ordinal})
	sort.Slice(all, func(i, j int) bool { return all[i].sortsBefore(all[j]) })
	change.Status, change.Reservations = "backing_off", all
	change.Retries = change.Retries.oneMore(command.Phase)
	change.emit(Effect{Type: "reserve_retry", Ordinal: decision.Ordinal})
	change.emit(Effect{Type: "wait", Delay: decision.Delay})
}

func (change *Change) skip(skip PendingSkip) {
	change.PendingSkips = append(append([]PendingSkip{}, change.PendingSkips...), skip)
	if skip.Disposition == AfterRollback {
		change.emit(Effect{Type: "rollback"}) // the only rollback that is not counted
	}
}

func (change *Change) commit(outcome string) {
	switch outcome {
	case "committed":
		change.applyChunk()
	case "not_committed":
		change.rollBack()
		change.end("failed", "transaction_commit")
	case "unknown":
		change.Status, change.CommitInDoubt = "unknown", true
	}
}

func (change *Change) stop(interruptsAttempt bool) {
	if change.Status == "backing_off" {
		change.RollbackCount++
		change.emit(Effect{Type: "cancel_wait"})
	} else if interruptsAttempt {
		change.rollBack()
	}
	change.end("stopped", "")
}

func (change *Change) applyChunk() {
	change.Commits++
	change.Skips = change.skipsWithPending()
	for _, skip := range change.PendingSkips {
		if skip.Disposition == CommitSafe {
			change.NoRollbackCount++
		}
	}
	change.PendingSkips, change.Reservations = []PendingSkip{}, []Reservation{}
}

func (change *Change) skipsWithPending() Counts {
	skips := change.Skips
	for _, skip := range change.PendingSkips {
		skips = skips.oneMore(skip.Phase)
	}
	return skips
}

func (change *Change) end(status, failure string) {
	change.Status, change.Failure, change.PendingSkips = status, failure, []PendingSkip{}
}

func (change *Change) rollBack() {
	change.RollbackCount++
	change.emit(Effect{Type: "rollback"})
}

func (change *Change) emit(effect Effect) {
	change.Effects = append(change.Effects, effect)
}
