package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"testing"
)

var fixtures = flag.String("fixtures", "../../../fixtures/fault.jsonl", "the file of cases")

// A fixture is a call of a function, or a trace of steps.
type fixture struct {
	Machine, Name, Function string
	Input, Expect, Given    any
	Steps                   []struct{ Command, Expect any }
}

// TestFixtures needs neither Python nor the conformance runner.
func TestFixtures(t *testing.T) {
	file, err := os.Open(*fixtures)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	count := 0
	for cases := json.NewDecoder(file); cases.More(); count++ {
		var each fixture
		if err := cases.Decode(&each); err != nil {
			t.Fatalf("%s, case %d: %v", *fixtures, count+1, err)
		}
		t.Run(each.Name, each.run)
	}
	if count == 0 {
		t.Fatalf("%s holds no case", *fixtures)
	}
}

func (each fixture) run(t *testing.T) {
	if each.Function != "" {
		asked := object{"op": "call", "machine": each.Machine, "function": each.Function, "input": each.Input}
		expect(t, "reply", each.Expect, ask(t, asked))
		return
	}
	state := each.Given
	for index, step := range each.Steps {
		reply := ask(t, object{"op": "step", "machine": each.Machine, "state": state, "command": step.Command})
		expect(t, fmt.Sprintf("step %d: reply", index+1), step.Expect, reply)
		if reply["ok"] == true {
			state = reply["state"]
		}
	}
}

// ask goes through JSON both ways, so that the port's encoding is tested too.
func ask(t *testing.T, asked object) (reply object) {
	line, err := json.Marshal(asked)
	if err == nil {
		line, err = json.Marshal(answer(line))
	}
	if err == nil {
		err = json.Unmarshal(line, &reply)
	}
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// expect compares only the members that the fixture gives. Null stands for absent too.
func expect(t *testing.T, path string, wanted, got any) {
	switch wanted := wanted.(type) {
	case object:
		if got, fits := got.(object); fits {
			for name := range wanted {
				expect(t, path+"."+name, wanted[name], got[name])
			}
			return
		}
	case []any:
		if got, fits := got.([]any); fits && len(got) == len(wanted) {
			for index := range wanted {
				expect(t, fmt.Sprintf("%s[%d]", path, index), wanted[index], got[index])
			}
			return
		}
	default:
		if wanted == got {
			return
		}
	}
	t.Fatalf("%s: expected %v, got %v", path, wanted, got)
}
