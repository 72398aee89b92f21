

def test_machine_code_shows_each_piece_with_its_time(open_notebook):
    view = View(open_notebook(LOOP).run(0).locator(".wb"))
    view.button("Machine code").click()
    expect(view.root).to_contain_text("One call spends")
    region = view.root.locator("details", has_text="tanh").first
    expect(region.locator("summary")).to_contain_text("100 times")
    expect(region.locator("summary")).to_contain_text("µs")
    region.locator("summary").click()
    expect(region.get_by_label("LLVM code")).to_contain_text("fdiv")
    total = view.root.locator("details", has_text="sum").first
    total.locator("summary").click()
    total.get_by_role("button", name="sum").first.click()
    expect(view.panel.locator("mark")).to_have_text("np.sum(h**2)")
