# The R half of measure.py. An array's file holds doubles: its rank, its shape and its entries.
local({
  settings <- as.list(commandArgs(trailingOnly = TRUE))
  names(settings) <- c("folder", "package", "run", "fitted", "seconds", "most_calls")
  if (!suppressMessages(require(settings$package, character.only = TRUE))) quit(status = 3)

  for (path in Sys.glob(file.path(settings$folder, "*.in"))) {
    values <- readBin(path, "double", file.size(path) / 8)
    header <- seq_len(values[1] + 1)
    entries <- values[-header]
    if (values[1] > 1) dim(entries) <- values[header[-1]]
    assign(sub("\\.in$", "", basename(path)), entries, globalenv())
  }
  rm(values, entries)

  timed <- function() {
    start <- Sys.time()
    assign("result", suppressWarnings(eval(parse(text = settings$run), globalenv())), globalenv())
    as.numeric(Sys.time() - start, units = "secs")
  }
  megabytes <- function(field) {
    as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1000
  }

  on_linux <- file.exists("/proc/self/clear_refs")
  invisible(gc())
  if (on_linux) cat("5", file = "/proc/self/clear_refs")
  before <- if (on_linux) megabytes("VmRSS") else NaN
  first <- timed()
  peak <- if (on_linux) megabytes("VmHWM") else NaN
  seconds <- as.numeric(settings$seconds)
  warm <- if (first > seconds) first else c()
  while (sum(warm) < seconds && length(warm) < as.numeric(settings$most_calls)) {
    warm <- c(warm, timed())
  }

  arrays <- eval(parse(text = settings$fitted), globalenv())
  arrays$figures <- c(first, median(warm), peak - before)
  for (name in names(arrays)) {
    values <- as.array(arrays[[name]])
    path <- file.path(settings$folder, paste0(name, ".out"))
    writeBin(as.double(c(length(dim(values)), dim(values), values)), path)
  }
})
