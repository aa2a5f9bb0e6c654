package fault

// An Incident is a fault, with what has been spent so far.
type Incident struct {
	Phase        Phase    `json:"phase"`
	Category     Category `json:"category"`
	RetryOrdinal uint32   `json:"retry_ordinal"`
	Skips        Counts   `json:"skips"`
}

// Evidence is what the caller can vouch for. Only a skip needs any.
type Evidence struct {
	Located                bool `json:"located"`
	KnownRollback          bool `json:"known_rollback"`
	ForwardCheckpointProof bool `json:"forward_checkpoint_proof"`
}

func (evidence Evidence) suffices(rule Rule) bool {
	needsRollback := rule.Skip == CommitSafe || rule.Phase == Write
	needsProof := rule.Skip == CommitSafe || rule.Phase == Read
	return evidence.Located &&
		(evidence.KnownRollback || !needsRollback) &&
		(evidence.ForwardCheckpointProof || !needsProof)
}

// A Decision is of type "retry", "skip", "fail_and_rollback", "stop" or "unknown".
type Decision struct {
	Type        string      `json:"type"`
	Ordinal     uint32      `json:"ordinal,omitempty"`
	Delay       *uint64     `json:"delay_ns,omitempty"`
	Disposition Disposition `json:"disposition,omitempty"`
}

func RetryPermitted(retryLimit, ordinal uint32) (bool, error) {
	if retryLimit > maxRetries {
		return false, Rejection("retry_limit_out_of_range")
	}
	if ordinal > maxRetries {
		return false, Rejection("retry_ordinal_out_of_range")
	}
	return 1 <= ordinal && ordinal <= retryLimit, nil
}

func (policy Policy) Decide(incident Incident, evidence Evidence) (Decision, error) {
	if err := policy.Validate(); err != nil {
		return Decision{}, err
	}
	if incident.RetryOrdinal > maxRetries {
		return Decision{}, Rejection("retry_ordinal_out_of_range")
	}
	return policy.decide(incident, evidence), nil
}

func (policy Policy) decide(incident Incident, evidence Evidence) Decision {
	rule := policy.ruleFor(incident)
	skipped, overflow := incident.Skips.Total()
	switch {
	case incident.Category == "unknown_commit":
		return Decision{Type: "unknown"}
	case incident.Category == "cancelled":
		return Decision{Type: "stop"}
	case rule.Retry && incident.RetryOrdinal < policy.RetryLimit:
		ordinal := incident.RetryOrdinal + 1
		delay := policy.Backoff.delayBefore(ordinal)
		return Decision{Type: "retry", Ordinal: ordinal, Delay: &delay}
	case rule.Skip != "" && evidence.suffices(rule) && overflow == nil && skipped < policy.SkipLimit:
		return Decision{Type: "skip", Disposition: rule.Skip}
	}
	return Decision{Type: "fail_and_rollback"}
}

// ruleFor gives the zero rule, which neither retries nor skips, if none matches.
func (policy Policy) ruleFor(incident Incident) Rule {
	for _, rule := range policy.Rules {
		if rule.Phase == incident.Phase && rule.Category == incident.Category {
			return rule
		}
	}
	return Rule{}
}
