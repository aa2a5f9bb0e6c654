package fault

import (
	"encoding/json"
	"time"
)

const (
	maxRetries   = 65535
	longestDelay = uint64(24 * time.Hour)
)

// Backoff is of kind "none", "fixed" or "exponential". Durations are nanoseconds.
type Backoff struct {
	Kind       string `json:"kind"`
	Delay      uint64 `json:"delay_ns"`
	Initial    uint64 `json:"initial_ns"`
	Multiplier uint32 `json:"multiplier"`
	Maximum    uint64 `json:"maximum_ns"`
}

// MarshalJSON writes only the members that belong to the kind.
func (backoff Backoff) MarshalJSON() ([]byte, error) {
	members := map[string]any{"kind": backoff.Kind}
	switch backoff.Kind {
	case "fixed":
		members["delay_ns"] = backoff.Delay
	case "exponential":
		members["initial_ns"] = backoff.Initial
		members["multiplier"] = backoff.Multiplier
		members["maximum_ns"] = backoff.Maximum
	}
	return json.Marshal(members)
}

func (backoff Backoff) Validate() error {
	switch {
	case backoff.Kind == "fixed" && backoff.Delay > longestDelay:
		return Rejection("backoff_delay_too_long")
	case backoff.Kind != "exponential":
		return nil
	case backoff.Initial > longestDelay || backoff.Maximum > longestDelay:
		return Rejection("backoff_delay_too_long")
	case backoff.Multiplier == 0:
		return Rejection("zero_backoff_multiplier")
	case backoff.Maximum < backoff.Initial:
		return Rejection("backoff_maximum_below_initial")
	}
	return nil
}

// DelayBefore gives the wait before retry number ordinal. The first call has ordinal 0.
func (backoff Backoff) DelayBefore(ordinal uint32) (uint64, error) {
	if err := backoff.Validate(); err != nil {
		return 0, err
	}
	if ordinal > maxRetries {
		return 0, Rejection("retry_ordinal_out_of_range")
	}
	return backoff.delayBefore(ordinal), nil
}

func (backoff Backoff) delayBefore(ordinal uint32) uint64 {
	if ordinal == 0 || backoff.Kind == "none" {
		return 0
	}
	if backoff.Kind == "fixed" {
		return backoff.Delay
	}
	delay, multiplier := backoff.Initial, uint64(backoff.Multiplier)
	for retry := uint32(1); retry < ordinal; retry++ {
		// Dividing the cap cannot overflow. Multiplying the delay could.
		if delay > backoff.Maximum/multiplier {
			return backoff.Maximum
		}
		delay *= multiplier
	}
	return delay
}
