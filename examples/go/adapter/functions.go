package main

import "example.com/faultport/fault"

// arguments holds those of all the named functions. Each uses a few.
type arguments struct {
	Backoff            fault.Backoff    `json:"backoff"`
	Category           fault.Category   `json:"category"`
	Checkpoint         fault.Digest     `json:"checkpoint"`
	DefinitionDigest   fault.Digest     `json:"definition_digest"`
	Entry              fault.RetryEntry `json:"entry"`
	Evidence           fault.Evidence   `json:"evidence"`
	Fault              fault.Incident   `json:"fault"`
	Ordinal            uint32           `json:"ordinal"`
	Other              fault.Counts     `json:"other"`
	Phase              fault.Phase      `json:"phase"`
	Policy             fault.Policy     `json:"policy"`
	Position           fault.Count      `json:"position"`
	RetryLimit         uint32           `json:"retry_limit"`
	RetryState         fault.RetryState `json:"retry_state"`
	RetryStateLimit    uint32           `json:"retry_state_limit"`
	Rule               fault.Rule       `json:"rule"`
	Skips              fault.Counts     `json:"skips"`
	Step               string           `json:"step"`
	SupportsAtomicSkip bool             `json:"supports_atomic_skip"`
}

func call(function string, in arguments) (any, error) {
	switch function {
	case "phase_traits":
		return in.Phase.Traits(), nil
	case "category_eligible":
		return in.Category.Eligible(), nil
	case "validate_rule":
		return true, in.Rule.Validate()
	case "validate_backoff":
		return true, in.Backoff.Validate()
	case "validate_policy":
		return object{"requires_commit_safe_skip": in.Policy.RequiresCommitSafeSkip()}, in.Policy.Validate()
	case "check_capabilities":
		return true, in.Policy.CheckCapabilities(in.SupportsAtomicSkip)
	case "backoff_delay":
		return in.Backoff.DelayBefore(in.Ordinal)
	case "retry_permitted":
		return fault.RetryPermitted(in.RetryLimit, in.Ordinal)
	case "decide":
		return in.Policy.Decide(in.Fault, in.Evidence)
	case "skip_total":
		return in.Skips.Total()
	case "skip_add":
		return in.Skips.Add(in.Other)
	case "skip_increment":
		return in.Skips.Increment(in.Phase)
	case "retry_key":
		return fault.RetryKey(in.DefinitionDigest, in.Step, in.Phase, in.Checkpoint, in.Position), nil
	case "reserve_retry":
		return in.RetryState.Reserve(in.Entry, in.Checkpoint, in.RetryStateLimit)
	case "check_retry_state":
		return true, in.RetryState.Check(in.Checkpoint, in.RetryLimit, in.RetryStateLimit)
	}
	return nil, errUnsupported
}
