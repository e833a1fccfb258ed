#pragma once

#include "study/store/database.h"

/// The tables of a study's database, and the migrations from one format version to the next.

namespace corral::detail {

/// The database's format version, or 0 if nothing has been committed to it. Throws Error if it is
/// newer than this corral, or is not corral's.
int format_of(Database& database);

/// Brings an empty or older database up to the current format, within the caller's transaction.
/// Only a driver calls this, so code that reads a study must accept every format.
void migrate(Database& database);

}  // namespace corral::detail
