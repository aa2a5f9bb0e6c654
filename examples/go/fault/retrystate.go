package fault

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"sort"
)

// A Digest travels as 64 hexadecimal digits. Null reads as the zero digest, which means none.
type Digest [sha256.Size]byte

func (digest Digest) MarshalText() ([]byte, error) {
	return []byte(hex.EncodeToString(digest[:])), nil
}

func (digest *Digest) UnmarshalText(text []byte) error {
	if len(text) != 2*len(digest) {
		return fmt.Errorf("a digest has 64 digits, not %d", len(text))
	}
	_, err := hex.Decode(digest[:], text)
	return err
}

// RetryKey names what one retry budget belongs to.
func RetryKey(definition Digest, step string, phase Phase, checkpoint Digest, position Count) Digest {
	content := append([]byte("oxide-batch/retry-key/1"), definition[:]...)
	content = binary.BigEndian.AppendUint64(content, uint64(len(step)))
	content = append(content, step+string(phase)+"\x00"...)
	content = append(content, checkpoint[:]...)
	return sha256.Sum256(binary.BigEndian.AppendUint64(content, uint64(position)))
}

type RetryEntry struct {
	Key      Digest   `json:"key"`
	Phase    Phase    `json:"phase"`
	Category Category `json:"category"`
	Ordinal  uint32   `json:"ordinal"`
}

// RetryState is the stored form of the reservations.
type RetryState struct {
	Checkpoint Digest       `json:"checkpoint"`
	Entries    []RetryEntry `json:"entries"`
}

// Reserve spends a key's next ordinal.
func (state RetryState) Reserve(entry RetryEntry, checkpoint Digest, keyLimit uint32) (RetryState, error) {
	if err := state.checkShape(); err != nil {
		return state, err
	}
	entries, spent := []RetryEntry{entry}, uint32(0)
	for _, held := range state.Entries {
		if held.Key == entry.Key {
			spent = held.Ordinal
		} else {
			entries = append(entries, held)
		}
	}
	switch isNew := len(entries) > len(state.Entries); {
	case len(state.Entries) > 0 && state.Checkpoint != checkpoint:
		return state, Rejection("checkpoint_mismatch")
	case entry.Ordinal != spent+1:
		return state, Rejection("stale_reservation")
	case isNew && uint32(len(state.Entries)) >= keyLimit:
		return state, Rejection("capacity_exhausted")
	}
	sort.Slice(entries, func(i, j int) bool {
		return bytes.Compare(entries[i].Key[:], entries[j].Key[:]) < 0
	})
	return RetryState{checkpoint, entries}, nil
}

// Check is for whatever was loaded, before any item is touched.
func (state RetryState) Check(checkpoint Digest, retryLimit, keyLimit uint32) error {
	if err := state.checkShape(); err != nil {
		return err
	}
	if uint32(len(state.Entries)) > keyLimit {
		return Rejection("too_many_entries")
	}
	for _, entry := range state.Entries {
		if entry.Ordinal > retryLimit {
			return Rejection("ordinal_above_limit")
		}
	}
	if len(state.Entries) > 0 && state.Checkpoint != checkpoint {
		return Rejection("checkpoint_mismatch")
	}
	return nil
}

func (state RetryState) checkShape() error {
	keys := map[Digest]bool{}
	for _, entry := range state.Entries {
		keys[entry.Key] = true
	}
	switch {
	case len(state.Entries) > maxRetryKeys:
		return Rejection("too_many_entries")
	case len(keys) < len(state.Entries):
		return Rejection("duplicate_key")
	case (state.Checkpoint == Digest{}) != (len(state.Entries) == 0):
		return Rejection("checkpoint_mismatch")
	}
	return nil
}
