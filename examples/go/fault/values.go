// Package fault is a port of duraspec's fault machine: the retry and skip budgets of a batch
// step. It follows docs/specification/fault.md, and needs only the standard library.
package fault

import (
	"math/bits"
	"strconv"
	"strings"
)

// A Rejection is a refusal that the specification defines. Its text is the reason.
type Rejection string

func (reason Rejection) Error() string { return string(reason) }

// Phase says where a fault happened.
type Phase string

const (
	Read     Phase = "read"
	Process  Phase = "process"
	Write    Phase = "write"
	Listener Phase = "listener"
)

// itemPhases holds the phases that handle items, each with its place in the sort order.
var itemPhases = map[Phase]int{Read: 0, Process: 1, Write: 2}

// Traits says what a rule may do in a phase.
type Traits struct {
	Eligible   bool `json:"eligible"`
	Skippable  bool `json:"skippable"`
	CommitSafe bool `json:"commit_safe"`
}

func (phase Phase) Traits() Traits {
	_, handlesItems := itemPhases[phase]
	return Traits{
		Eligible:   phase != Listener,
		Skippable:  handlesItems,
		CommitSafe: phase == Read || phase == Process,
	}
}

// Category says what kind of fault it is.
type Category string

// Eligible reports whether a rule may govern the category.
func (category Category) Eligible() bool {
	switch category {
	case "transient_infrastructure", "permanent_infrastructure", "user_component",
		"optimistic_conflict", "timeout":
		return true
	}
	return false
}

// A Count travels as a JSON number up to 2^53-1, and as a string of digits above that.
type Count uint64

func (count Count) MarshalJSON() ([]byte, error) {
	digits := strconv.FormatUint(uint64(count), 10)
	if count >= 1<<53 {
		digits = strconv.Quote(digits)
	}
	return []byte(digits), nil
}

func (count *Count) UnmarshalJSON(text []byte) error {
	value, err := strconv.ParseUint(strings.Trim(string(text), `"`), 10, 64)
	*count = Count(value)
	return err
}

func sum(counts ...Count) (Count, error) {
	var total, carry uint64
	for _, count := range counts {
		if total, carry = bits.Add64(total, uint64(count), 0); carry != 0 {
			return 0, Rejection("skip_count_overflow")
		}
	}
	return Count(total), nil
}

// Counts holds one count for each phase that handles items.
type Counts struct {
	Read    Count `json:"read"`
	Process Count `json:"process"`
	Write   Count `json:"write"`
}

func (counts Counts) Total() (Count, error) {
	return sum(counts.Read, counts.Process, counts.Write)
}

func (counts Counts) Add(other Counts) (Counts, error) {
	_, err := sum(counts.Read, counts.Process, counts.Write, other.Read, other.Process, other.Write)
	return Counts{counts.Read + other.Read, counts.Process + other.Process, counts.Write + other.Write}, err
}

func (counts Counts) Increment(phase Phase) (Counts, error) {
	if !phase.Traits().Skippable {
		return counts, Rejection("phase_not_skippable")
	}
	return counts.Add(Counts{}.oneMore(phase))
}

func (counts Counts) oneMore(phase Phase) Counts {
	switch phase {
	case Read:
		counts.Read++
	case Process:
		counts.Process++
	case Write:
		counts.Write++
	}
	return counts
}
