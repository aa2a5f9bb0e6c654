package fault

import (
	"strings"
	"unicode"
)

const maxRetryKeys = 256

// Disposition says how an item is skipped. The empty one means that it is not.
type Disposition string

const (
	AfterRollback Disposition = "rollback"
	CommitSafe    Disposition = "commit_safe_skip"
)

type Rule struct {
	Phase    Phase       `json:"phase"`
	Category Category    `json:"category"`
	Retry    bool        `json:"retry"`
	Skip     Disposition `json:"skip,omitempty"`
}

func (rule Rule) Validate() error {
	traits := rule.Phase.Traits()
	switch {
	case !traits.Eligible || !rule.Category.Eligible():
		return Rejection("not_policy_eligible")
	case rule.Skip != "" && !traits.Skippable:
		return Rejection("phase_not_skippable")
	case rule.Skip == CommitSafe && !traits.CommitSafe:
		return Rejection("commit_safe_skip_phase")
	}
	return nil
}

type Policy struct {
	Revision        string  `json:"revision"`
	Rules           []Rule  `json:"rules"`
	RetryLimit      uint32  `json:"retry_limit"`
	RetryStateLimit uint32  `json:"retry_state_limit"`
	SkipLimit       Count   `json:"skip_limit"`
	Backoff         Backoff `json:"backoff"`
}

// Validate gives the reason of the first check that fails.
func (policy Policy) Validate() error {
	if err := validateRevision(policy.Revision); err != nil {
		return err
	}
	subjects, retries := map[Rule]bool{}, false
	for _, rule := range policy.Rules {
		if err := rule.Validate(); err != nil {
			return err
		}
		subjects[Rule{Phase: rule.Phase, Category: rule.Category}] = true
		retries = retries || rule.Retry
	}
	switch {
	case len(subjects) < len(policy.Rules):
		return Rejection("duplicate_rule")
	case policy.RetryLimit > maxRetries:
		return Rejection("retry_limit_out_of_range")
	case policy.RetryStateLimit < 1 || policy.RetryStateLimit > maxRetryKeys:
		return Rejection("retry_state_limit_out_of_range")
	}
	if err := policy.Backoff.Validate(); err != nil {
		return err
	}
	if retries && policy.RetryLimit == 0 {
		return Rejection("unreachable_retry_rule")
	}
	return nil
}

func validateRevision(revision string) error {
	switch {
	case revision == "":
		return Rejection("empty_token")
	case len(revision) > 128:
		return Rejection("token_too_long")
	case strings.TrimSpace(revision) != revision:
		return Rejection("surrounding_whitespace")
	case strings.IndexFunc(revision, unicode.IsControl) >= 0:
		return Rejection("control_character")
	}
	return nil
}

func (policy Policy) RequiresCommitSafeSkip() bool {
	for _, rule := range policy.Rules {
		if rule.Skip == CommitSafe {
			return true
		}
	}
	return false
}

func (policy Policy) CheckCapabilities(supportsAtomicSkip bool) error {
	if err := policy.Validate(); err != nil {
		return err
	}
	if policy.RequiresCommitSafeSkip() && !supportsAtomicSkip {
		return Rejection("commit_safe_skip_unsupported")
	}
	return nil
}
