package sqlite

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"reflect"

	"github.com/jmoiron/sqlx/reflectx"
)

// A Row is one row of a result. It is valid until the next.
type Row []driver.Value

// Scan copies each column to a variable: a number, a bool, a string, a byte slice or a
// [sql.Scanner], or a pointer to one if it may be NULL. A [sql.RawBytes] is overwritten in place.
func (r Row) Scan(columns ...any) error {
	for i, column := range columns {
		if err := scan(r[i], column); err != nil {
			return fmt.Errorf("column %d: %w", i+1, err)
		}
	}
	return nil
}

// scan needs no reflection for the types that every read and commit uses.
func scan(value driver.Value, into any) error {
	ok := false
	switch into := into.(type) {
	case *int64:
		*into, ok = value.(int64)
	case *int:
		var n int64
		n, ok = value.(int64)
		*into = int(n)
	case *string:
		*into, ok = value.(string)
	case *[]byte:
		*into, ok = appendValue(nil, value)
	case *sql.RawBytes:
		*into, ok = appendValue((*into)[:0], value)
	case sql.Scanner:
		return into.Scan(value)
	}
	if ok {
		return nil
	}
	return convert(value, reflect.ValueOf(into).Elem())
}

// appendValue returns nil only for NULL.
func appendValue(dst []byte, value driver.Value) (_ []byte, ok bool) {
	if dst == nil {
		dst = []byte{}
	}
	switch value := value.(type) {
	case string:
		return append(dst, value...), true
	case []byte:
		return append(dst, value...), true
	}
	return nil, value == nil
}

// convert stores value by the rules of database/sql.
func convert(value driver.Value, into reflect.Value) error {
	switch kind := into.Kind(); {
	case value == nil && (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Interface):
		into.SetZero()
		return nil
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return scan(value, into.Interface())
	case kind == reflect.Interface:
		return convertAs(value, func(v any) { into.Set(reflect.ValueOf(v)) })
	case kind == reflect.Slice:
		return convertAs(value, func(text []byte) { into.SetBytes(bytes.Clone(text)) })
	case kind == reflect.String:
		return convertAs(value, into.SetString)
	case kind == reflect.Bool:
		return convertAs(value, into.SetBool)
	case into.CanInt():
		return convertAs(value, into.SetInt)
	case into.CanUint():
		return convertAs(value, into.SetUint)
	case into.CanFloat():
		return convertAs(value, into.SetFloat)
	}
	return fmt.Errorf("a %s cannot hold it", into.Type())
}

func convertAs[T any](value driver.Value, set func(T)) error {
	var converted sql.Null[T]
	if err := converted.Scan(value); err != nil || !converted.Valid {
		return fmt.Errorf("%w (a %T is stored where a %T belongs)", ErrDamaged, value, converted.V)
	}
	set(converted.V)
	return nil
}

// scanInto stores the current row in one variable. A struct gets each column in the field that
// has its name, in a db tag or in lower case.
func (s *statement) scanInto(into reflect.Value, names *reflectx.Mapper) error {
	if _, whole := into.Addr().Interface().(sql.Scanner); whole || into.Kind() != reflect.Struct {
		if len(s.row) != 1 {
			return fmt.Errorf("a %s cannot hold %d columns", into.Type(), len(s.row))
		}
		return s.row.Scan(into.Addr().Interface())
	}
	fields := names.TypeMap(into.Type()).Names
	for i, column := range s.columns {
		field := fields[column]
		if field == nil {
			return fmt.Errorf("%s has no field for the column %s", into.Type(), column)
		}
		if err := scan(s.row[i], reflectx.FieldByIndexes(into, field.Index).Addr().Interface()); err != nil {
			return fmt.Errorf("column %s: %w", column, err)
		}
	}
	return nil
}

// get scans a query's first row into what dest points to.
func (c *conn) get(ctx context.Context, dest any, query string, args ...any) (found bool, err error) {
	err = c.each(ctx, query, args, func(s *statement) error {
		found = true
		return cmp.Or(s.scanInto(reflect.ValueOf(dest).Elem(), c.conn.Mapper), errFirst)
	})
	return found && err == nil, err
}

// all scans every row of a query into the slice that dest points to.
func (c *conn) all(ctx context.Context, dest any, query string, args ...any) error {
	list := reflect.ValueOf(dest).Elem()
	list.SetLen(0)
	return c.each(ctx, query, args, func(s *statement) error {
		list.Set(reflect.Append(list, reflect.Zero(list.Type().Elem())))
		last := list.Index(list.Len() - 1)
		if last.Kind() == reflect.Pointer && last.Type().Elem().Kind() == reflect.Struct {
			last.Set(reflect.New(last.Type().Elem()))
			last = last.Elem()
		}
		return s.scanInto(last, c.conn.Mapper)
	})
}
