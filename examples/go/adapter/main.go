// Command adapter offers the port to `duraspec conform`: one JSON request on each line of
// standard input, and one reply on each line of standard output.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"log"
	"os"

	"example.com/faultport/fault"
)

type object = map[string]any

type request struct {
	ID       any           `json:"id"`
	Op       string        `json:"op"`
	Machine  string        `json:"machine"`
	State    *fault.Budget `json:"state"`
	Command  fault.Command `json:"command"`
	Function string        `json:"function"`
	Input    arguments     `json:"input"`
}

var errUnsupported = errors.New("unsupported")

func main() {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 16<<20)
	replies := json.NewEncoder(os.Stdout) // unbuffered, so each reply leaves at once
	for lines.Scan() {
		if err := replies.Encode(answer(lines.Bytes())); err != nil {
			log.Fatal(err)
		}
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}

func answer(line []byte) object {
	var asked request
	var reply object
	err := json.Unmarshal(line, &asked)
	if err == nil {
		reply, err = perform(asked)
	}
	var reason fault.Rejection
	switch {
	case errors.As(err, &reason):
		reply = object{"ok": false, "reason": reason}
	case errors.Is(err, errUnsupported):
		reply = object{"unsupported": true}
	case err != nil:
		reply = object{"error": err.Error()}
	}
	reply["id"] = asked.ID
	return reply
}

func perform(asked request) (object, error) {
	switch {
	case asked.Op == "hello":
		machines := object{"fault": object{"levels": []string{"transition"}}}
		return object{"protocol": 1, "name": "fault-go", "version": "1.0.0", "machines": machines}, nil
	case asked.Op == "step" && asked.Machine == "fault":
		change, err := fault.Step(asked.State, asked.Command)
		return object{"ok": true, "state": change.Budget, "effects": change.Effects}, err
	case asked.Op == "call" && asked.Machine == "fault":
		value, err := call(asked.Function, asked.Input)
		return object{"ok": true, "value": value}, err
	}
	return nil, errUnsupported
}
