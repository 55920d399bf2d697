# The peer: one fit with remstats and remstimate. Prints the seconds taken, then the estimates.
# Arguments: events.csv, actors.csv, the formula, the likelihood, the memory, and whether events are directed.
suppressMessages({library(remify); library(remstats); library(remstimate)})
given <- commandArgs(trailingOnly = TRUE)
likelihood <- given[4]
memory <- strsplit(given[5], ":")[[1]]
model <- as.formula(paste("~", given[3]))
of_actors <- likelihood %in% c("choice", "rate")

took <- system.time({
  events <- read.csv(given[1], colClasses = c("numeric", "character", "character"))
  actors <- read.csv(given[2], colClasses = c(actor = "character"))
  attributes <- data.frame(name = actors$actor, time = 0, actors[-1])
  history <- remify(events, directed = as.logical(given[6]), ordinal = likelihood != "interval", actors = actors$actor,
                    origin = 0, model = if (of_actors) "actor" else "tie")
  statistics <- remstats(history, tie_effects = if (!of_actors) model, sender_effects = if (likelihood == "rate") model,
                         receiver_effects = if (likelihood == "choice") model, attr_actors = attributes, first = 1,
                         memory = memory[1], memory_value = as.numeric(memory[2]))
  fitted <- remstimate(history, statistics, ncores = 2L)
})
part <- switch(likelihood, choice = fitted$receiver_model, rate = fitted$sender_model, fitted)
cat("\n", took[["elapsed"]], part$coefficients, "\n")
