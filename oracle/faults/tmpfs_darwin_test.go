package faults

import "errors"

func mountTmpfs(string) (unmount func() error, err error) { return nil, errors.ErrUnsupported }
