package retry

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/source"
)

var now = time.Unix(1000, 0)

func TestAPauseDoublesUpToItsBound(t *testing.T) {
	var b Backoff
	ceiling := Shortest
	for failures := range 100 {
		b = b.Failed(now)
		if pause := b.Due(now).Sub(now); pause < ceiling/2 || pause > ceiling {
			t.Fatalf("after %d failures the pause is %v, want %v to %v", failures+1, pause, ceiling/2, ceiling)
		}
		ceiling = min(2*ceiling, Longest)
	}
}

func TestWhenAPauseEnds(t *testing.T) {
	minute := Backoff{}.AtLeast(now, time.Minute)
	for name, c := range map[string]struct {
		b        Backoff
		at, want time.Time
	}{
		"no pause":                      {Backoff{}, now, time.Time{}},
		"a pause":                       {minute, now, now.Add(time.Minute)},
		"a shorter one changes nothing": {minute.AtLeast(now, time.Second), now, now.Add(time.Minute)},
		"a longer one wins":             {minute.AtLeast(now, time.Hour), now, now.Add(time.Hour)},
		"the clock has stepped back":    {minute, now.Add(-time.Second), time.Time{}},
	} {
		if got := c.b.Due(c.at); !got.Equal(c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestWhichFailuresArePermanent(t *testing.T) {
	for _, c := range []struct {
		err               error
		permanent, blames bool
	}{
		{errors.New("connection reset"), false, false},
		{source.ErrMalformed, false, false},
		{source.Permanent(errors.New("no")), true, true},
		{source.ErrIncompatible, true, true},
		{source.ErrInvalidRow, true, true},
		{source.ErrDuplicateKey, true, true},
		{&limit.Error{}, true, true},
		{&source.HTTPError{Status: 400}, true, true},
		{&source.HTTPError{Status: 401}, true, false},
		{&source.HTTPError{Status: 403}, true, true},
		{&source.HTTPError{Status: 403, RetryAfter: time.Second}, false, false},
		{&source.HTTPError{Status: 429}, false, false},
		{&source.HTTPError{Status: 503}, false, false},
	} {
		err := fmt.Errorf("wrapped: %w", c.err)
		if Permanent(err) != c.permanent || BlamesRequest(err) != c.blames {
			t.Errorf("%v: permanent is %v, and blames the request is %v", c.err, Permanent(err), BlamesRequest(err))
		}
	}
}

func TestAReasonIsShortValidText(t *testing.T) {
	long := strings.Repeat("x", maxReasonBytes-1)
	for text, want := range map[string]string{"": "the source failed", "down": "down", "a\xffb": "ab", long + "é": long} {
		if got := Reason(errors.New(text)); got != want {
			t.Errorf("%.20q gives %.20q, of %d bytes", text, got, len(got))
		}
	}
}
