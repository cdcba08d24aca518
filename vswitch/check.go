package vswitch

import "fmt"

// CheckKey returns what the switch would log against one key of a map column, in a row of the given type.
func CheckKey(table, column, rowType, key, value string) error {
	rules, checked := keyRules[keyedColumn{table, column}]
	if harmless, verdict := judge(rules, rowType, key, value); checked && !harmless && verdict != "" {
		return fmt.Errorf("%s:%s=%q %s", column, key, value, verdict)
	}
	return nil
}

// CheckColumn returns an error if setting the column asks for a feature that is not implemented.
func CheckColumn(table, column string) error {
	if feature, missing := missingFeatures[table][column]; missing {
		return fmt.Errorf("%s is refused: %s is not implemented", column, feature)
	}
	return nil
}
