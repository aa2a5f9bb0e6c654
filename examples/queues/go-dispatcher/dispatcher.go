package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"strings"
	"sync"
	"time"
)

const maxAttempts = 5

// A message is a row. The table stands for a database: it outlives each dispatcher.
type message struct {
	id, payload, key string
	attempts         int
	finished         bool
}

type table struct {
	sync.Mutex
	rows []*message
}

func (t *table) add(payload, key string) {
	t.Lock()
	defer t.Unlock()
	t.rows = append(t.rows, &message{id: newID(), payload: payload, key: key})
}

// due gives the unfinished messages that have no unfinished one before them under their key.
func (t *table) due() (due []*message) {
	t.Lock()
	defer t.Unlock()
	taken := map[string]bool{}
	for _, row := range t.rows {
		if !row.finished && !taken[row.key] {
			due = append(due, row)
			taken[row.key] = row.key != ""
		}
	}
	return due
}

// dispatch sends whatever is due, again and again, until it is killed.
func dispatch(alive context.Context, messages *table, url string, planted bool) {
	client := &http.Client{Timeout: 500 * time.Millisecond}
	for alive.Err() == nil {
		var sending sync.WaitGroup
		for _, row := range messages.due() {
			sending.Add(1)
			go func(row *message) {
				defer sending.Done()
				attempt(alive, client, row, url, planted)
			}(row)
		}
		sending.Wait()
		time.Sleep(10 * time.Millisecond)
	}
}

func attempt(alive context.Context, client *http.Client, row *message, url string, planted bool) {
	row.attempts++
	// The planted fault: the row is marked before the send, and unmarked if the send fails.
	// Every error is still retried, so only a crash in between shows it.
	row.finished = planted || row.attempts >= maxAttempts
	accepted := post(alive, client, row, url)
	if alive.Err() != nil {
		return // A process that was killed records no outcome.
	}
	row.finished = accepted || row.attempts >= maxAttempts
}

func post(alive context.Context, client *http.Client, row *message, url string) bool {
	request, err := http.NewRequestWithContext(alive, "POST", url, strings.NewReader(row.payload))
	if err != nil {
		return false
	}
	request.Header.Set("webhook-id", row.id)
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode/100 == 2
}

func newID() string {
	var id [16]byte
	if _, err := rand.Read(id[:]); err != nil {
		panic(err)
	}
	return hex.EncodeToString(id[:])
}
