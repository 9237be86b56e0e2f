package rig

// BuiltInINI undoes the settings that StartPHP takes from php.ini-production, as if there were no php.ini.
var BuiltInINI = map[string]string{"display_errors": "1", "log_errors": "0"}
