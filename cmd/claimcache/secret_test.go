package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func TestSecretsGoToTheSourcesHostAlone(t *testing.T) {
	u := newUser(t)
	u.env = []string{"TOKEN=hunter2"}
	u.write("token", "\ufeffhunter2\r\n\r\n")
	u.write("utf16", "\xff\xfeh\x00u\x00n\x00t\x00e\x00r\x002\x00\r\x00\n\x00")
	var visits atomic.Int32
	other := u.serve(func(w http.ResponseWriter, req *http.Request) {
		if visits.Add(1); strings.Contains(fmt.Sprint(req.URL, req.Header), "hunter2") {
			t.Errorf("another host got %v with %v", req.URL, req.Header)
		}
		fmt.Fprintf(w, `[{"id":%q}]`, req.URL.Path)
	})
	url := u.serve(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.Header.Get("Authorization") != "Bearer hunter2" && req.Header.Get("X-Key") != "hunter2" && req.FormValue("s") != "hunter2":
			w.WriteHeader(http.StatusUnauthorized)
		case req.URL.Path == "/redirect":
			http.Redirect(w, req, other+"/moved?"+req.URL.RawQuery, http.StatusFound)
		default:
			w.Header().Set("Link", "<"+other+"/page?"+req.URL.RawQuery+`>; rel="next"`)
			fmt.Fprint(w, `[{"id":1}]`)
		}
	})
	flags := []string{"--secret-env TOKEN", "--secret-file token --secret-header X-Key", "--secret-file utf16 --secret-param s", "--header X-Key:hunter2"}
	for i, secret := range flags {
		u.run(0, "1 row", fmt.Sprintf("sync a.db r%d --once --key id --poll %s/redirect %s", i, url, secret))
		u.run(0, "2 rows", fmt.Sprintf("sync a.db l%d --once --key id --poll %s/link %s", i, url, secret))
	}
	if n := int(visits.Load()); n != 2*len(flags) {
		t.Errorf("the other host had %d requests", n)
	}
	u.run(1, "401", "sync a.db c --once --key id --poll "+url)
	if file, err := os.ReadFile(filepath.Join(u.dir, "a.db")); err != nil || bytes.Contains(file, []byte("hunter2")) {
		t.Errorf("the file has the secret, or %v", err)
	}
}

func TestASecretFileIsReadAgainAfterA401(t *testing.T) {
	u := newUser(t)
	u.write("token", "old")
	url := u.serve(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer hunter2" {
			u.write("token", "hunter2")
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, ann)
	})
	u.run(0, "1 row", "sync a.db c --once --key id --secret-file token --poll "+url)
}

func TestABadSecretIsNamedButNotQuoted(t *testing.T) {
	u := newUser(t)
	u.write("empty", "\n")
	u.write("lines", "hunter2\nhunter2")
	u.write("long", strings.Repeat("hunter2", 10_000))
	line := "sync a.db c --once --key id --poll " + u.serve(func(http.ResponseWriter, *http.Request) { t.Error("a request was made") })
	for flags, message := range map[string]string{
		"--secret-env hunter2": "not set", "--secret-file hunter2": "cannot read", "--secret-file empty": "empty",
		"--secret-file lines": "one line", "--secret-file long": "more than",
	} {
		u.run(1, message, line+" "+flags)
	}
	u.run(2, "need --secret-env", line+" --secret-param s")
	u.run(2, "only the name", line+" --secret-file lines --secret-header X:hunter2")
	u.run(2, "none of the others", line+" --secret-file lines --secret-env TOKEN")
	u.run(2, "does not go with a file", "sync a.db c --key id --poll lines --secret-env PATH")
}
