// The only script, which a page has only inside Airflow.
const followTheme = () => {
  document.documentElement.dataset.theme = localStorage.getItem("theme");
};
followTheme();
addEventListener("storage", followTheme);

addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  event.submitter.disabled = true;
  try {
    const reply = await fetch(`../api/v2/dags/${encodeURIComponent(form.dataset.dag)}/dagRuns`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ logical_date: null, conf: Object.fromEntries(new FormData(form)) }),
    });
    if (!reply.ok) throw new Error((await reply.json()).detail);
    location.reload();
  } catch (error) {
    form.querySelector("output").textContent = `No run was triggered: ${error.message}`;
    event.submitter.disabled = false;
  }
});

// Shows how a skip or a rollback has ended, unless that would lose what is being typed.
addEventListener("load", function check() {
  if (!document.querySelector("[data-changing]")) return;
  setTimeout(() => (document.querySelector(".actions [open]") ? check() : location.reload()), 5000);
});
