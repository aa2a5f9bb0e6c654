package fault

// A Budget is what one step of one job has spent, over all its attempts.
type Budget struct {
	Status          string        `json:"status"`
	Failure         string        `json:"failure,omitempty"`
	Policy          Policy        `json:"policy"`
	DeliveryMode    string        `json:"delivery_mode"`
	Attempt         uint32        `json:"attempt"`
	Commits         Count         `json:"commits"`
	Retries         Counts        `json:"retries"`
	Skips           Counts        `json:"skips"`
	RollbackCount   Count         `json:"rollback_count"`
	NoRollbackCount Count         `json:"no_rollback_count"`
	Reservations    []Reservation `json:"reservations"`
	PendingSkips    []PendingSkip `json:"pending_skips"`
	CommitInDoubt   bool          `json:"commit_in_doubt"`
}

// A Reservation holds the retries spent on one phase and position since the last commit.
type Reservation struct {
	Phase    Phase    `json:"phase"`
	Position Count    `json:"position"`
	Category Category `json:"category"`
	Ordinal  uint32   `json:"ordinal"`
}

func (reservation Reservation) sortsBefore(other Reservation) bool {
	if reservation.Phase != other.Phase {
		return itemPhases[reservation.Phase] < itemPhases[other.Phase]
	}
	return reservation.Position < other.Position
}

// A PendingSkip is accepted, and not counted until its chunk commits.
type PendingSkip struct {
	Phase       Phase       `json:"phase"`
	Disposition Disposition `json:"disposition"`
}

// A Command uses those of the fields that belong to its type.
type Command struct {
	Type              string   `json:"type"`
	Policy            Policy   `json:"policy"`
	DeliveryMode      string   `json:"delivery_mode"`
	Phase             Phase    `json:"phase"`
	Position          Count    `json:"position"`
	Category          Category `json:"category"`
	Evidence          Evidence `json:"evidence"`
	StopRequested     bool     `json:"stop_requested"`
	Outcome           string   `json:"outcome"`
	InterruptsAttempt bool     `json:"interrupts_attempt"`
	Applied           bool     `json:"applied"`
}

// An Effect is of type "decided", "rollback", "reserve_retry", "wait" or "cancel_wait".
type Effect struct {
	Type     string    `json:"type"`
	Decision *Decision `json:"decision,omitempty"`
	Ordinal  uint32    `json:"ordinal,omitempty"`
	Delay    *uint64   `json:"delay_ns,omitempty"`
}
