package main

import "testing"

func TestTheMatrixListsEveryLaneThatNamesALaw(t *testing.T) {
	r := judgeLanes(testRun{failed: map[string]string{
		"TestLanes":         "",
		"TestLanes/server":  "faults.server: fixed history 1 of 2 failed\n  law Durability violated: lost\n",
		"TestLanes/network": "faults.network: fixed history 2 of 2 failed\n  law Durability violated: lost\n",
		"TestLanes/clocks":  "faults.clocks: fixed history 1 of 2 failed\n  setup error: no disk\n",
		"TestOneScript":     "law NoCycle violated: a cycle\nlaw ExactlyOnce violated: twice\n",
	}})
	if want := "**faults:** network, server. **tests:** `TestOneScript`"; r.verdict != caught || r.note != want {
		t.Errorf("got %s: %s\nwant %s", r.verdict, r.note, want)
	}
	if r := judgeLanes(testRun{failed: map[string]string{"TestOneScript": "no disk\n"}}); r.verdict != survived {
		t.Errorf("a failure that names no law gives %s", r.verdict)
	}
}
