//! A workflow that checks clean never reads an unset variable, meets a type error or finds no route,
//! whatever its effects give and in whatever order they end.
