package adhoc

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"time"
)

// Bind converts arguments as package database/sql does, and takes integers past 64 bits too.
func Bind(text string, args []any) (Statement, error) {
	s := Statement{Text: text, Args: make([]driver.NamedValue, len(args))}
	for i, arg := range args {
		var name string
		if named, ok := arg.(sql.NamedArg); ok {
			name, arg = named.Name, named.Value
		}
		value, err := convert(arg)
		if err != nil {
			return s, fmt.Errorf("argument %d: %w", i+1, err)
		}
		s.Args[i] = driver.NamedValue{Name: name, Ordinal: i + 1, Value: value}
	}
	return s, nil
}

// convert returns a driver's value, or else a [json.Number].
func convert(arg any) (driver.Value, error) {
	_, isValuer := arg.(driver.Valuer)
	v := reflect.Indirect(reflect.ValueOf(arg))
	if isValuer || !v.IsValid() {
		return driver.DefaultParameterConverter.ConvertValue(arg)
	}
	if v.CanUint() {
		return json.Number(strconv.FormatUint(v.Uint(), 10)), nil
	}
	switch n := v.Interface().(type) {
	case big.Int:
		return json.Number(n.String()), nil
	case json.Number:
		text, err := json.Marshal(n)
		return json.Number(text), err
	}
	return driver.DefaultParameterConverter.ConvertValue(arg)
}

// bind returns the arguments as SQLite is to have them, and notes the numbers that the statement itself has.
func (ls *longs) bind(args []driver.NamedValue) ([]driver.NamedValue, error) {
	for _, text := range ls.strings {
		ls.lookInside(text)
	}
	for _, l := range ls.literals {
		if l.whole {
			continue
		}
		ls.given = append(ls.given, l.long)
		// A constant of arithmetic, such as pi, is no reason to be careful.
		if !l.decimal || ls.careful || !ls.rounded[l.text] {
			ls.admit(l.long, 1, l.text)
		}
	}
	for _, value := range ls.numbers {
		ls.give(value, nil)
		ls.note(value)
	}
	args = slices.Clone(args)
	for i, arg := range args {
		var text []byte
		switch v := arg.Value.(type) {
		case time.Time:
			// The driver's own spelling is one that SQLite's functions cannot read.
			arg.Value = v.UTC().Format(time.RFC3339Nano)
		case json.Number:
			text = []byte(v)
			arg.Value = valueOf(text)
		}
		ls.give(arg.Value, text)
		// A failure is kept, and all the numbers are needed to mend it.
		args[i].Value, _ = ls.show(arg.Value, text, byPlace(arg.Ordinal), byName(arg.Name))
	}
	return args, ls.failure
}

// give keeps a value of the statement's for [longs.spread].
func (ls *longs) give(value driver.Value, text []byte) {
	f, _ := value.(float64)
	l, ok := longFor(f, text)
	if !ok && ls.careful {
		l, ok = ordinary(value)
	}
	if ok {
		ls.given = append(ls.given, l)
	}
}
