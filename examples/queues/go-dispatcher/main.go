// A small webhook dispatcher and its adapter. It has one planted fault, which -sound removes.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"os"
)

type object = map[string]any

func main() {
	sound := flag.Bool("sound", false, "run without the planted fault")
	flag.Parse()
	declaration := object{
		"levels":       []string{"guarantees"},
		"claims":       []string{"no_loss", "stable_ids", "bounded_attempts", "order_kept"},
		"max_attempts": maxAttempts,
		"patience":     2,
	}
	messages, kill := &table{}, func() {}
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var request struct {
			ID                    int
			Op, Payload, Key, URL string
		}
		if input.Decode(&request) != nil {
			return
		}
		reply := object{}
		switch request.Op {
		case "hello":
			reply = object{"protocol": 1, "name": "go-dispatcher", "machines": object{"dispatcher": declaration}}
		case "reset":
			kill()
			messages = &table{}
		case "enqueue", "enqueue_in_order":
			messages.add(request.Payload, request.Key)
		case "restart":
			kill()
			kill = start(messages, request.URL, !*sound)
		default:
			reply["unsupported"] = true
		}
		reply["id"] = request.ID
		if output.Encode(reply) != nil {
			return
		}
	}
}

func start(messages *table, url string, planted bool) (kill func()) {
	alive, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		dispatch(alive, messages, url, planted)
	}()
	return func() {
		cancel()
		<-ended
	}
}
